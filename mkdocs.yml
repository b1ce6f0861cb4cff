site_name: ccrl-bench
site_description: Recover the independent causes behind data that arrives one domain at a time
use_directory_urls: false  # so that the built pages open from a disk too

theme:
  name: material
  font: false  # no request to a font server
  features: [navigation.sections, content.code.copy]

nav:
  - Start here: index.md
  - Tutorials:
      - For the researcher: tutorials/researcher.md
      - For the engineer: tutorials/engineer.md
  - Guides:
      - Install it: guides/installing.md
      - Make one run: guides/running.md
      - Compare methods: guides/comparing.md
      - Use a cluster: guides/clusters.md
      - Write a strategy, stream or model: guides/extending.md
      - Use Avalanche's own parts: guides/avalanche.md
      - Learn from your own tables: guides/own-data.md
      - Learn from images: guides/images.md
      - Keep a model up to date: guides/updating.md
      - Find what changed: guides/drift.md
      - Find causes that act on each other: guides/causal.md
  - Explanation:
      - The theory in pictures: explanation/theory.md
      - How the learner works: explanation/learner.md
      - How the verdict is reached: explanation/verdict.md
      - The theory's stage: explanation/stage.md
      - From the paper to the code: explanation/paper.md
      - Architecture: explanation/architecture.md
  - Results:
      - The leaderboard: results/leaderboard.md
      - The learner: results/learner.md
      - Noisy and dirty tables: results/own-data.md
      - Causal graphs: results/causal.md
      - Drift and faulty sensors: results/drift.md
      - Images: results/images.md
      - The light tunnel: results/light-tunnel.md
      - The paper's claims: results/reproduction.md
      - Speed: results/speed.md
  - Reference:
      - Python API: reference/api.md
      - Strategies: reference/strategies.md
      - Models: reference/models.md
      - Streams: reference/streams.md
      - Metrics: reference/metrics.md
      - Files that we read: reference/input-files.md
      - Files that we write: reference/stored-files.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
