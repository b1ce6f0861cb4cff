"""The paper's experiments, and three of ours, as TOML suites for `ccrl-bench compare`."""
