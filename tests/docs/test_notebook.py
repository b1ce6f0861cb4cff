import json
from functools import partial

from helpers import ROOT

from ccrl_avalanche import compare

NOTEBOOK = ROOT / "docs" / "tutorials" / "leaderboard.ipynb"


def test_the_notebook_installs_this_project_and_ranks_its_entry_beside_the_published_ones(monkeypatch):
    """Lines that begin with % are Jupyter's own, and are left out. The notebook does not read the report's files."""
    monkeypatch.setattr("ccrl_avalanche.reports.writer.write_report", lambda *_: None)
    monkeypatch.setattr("ccrl_avalanche.compare", partial(compare, seeds=2))
    cells = [cell["source"] for cell in json.loads(NOTEBOOK.read_text())["cells"] if cell["cell_type"] == "code"]
    *lines, last = [line.rstrip("\n") for cell in cells for line in cell if not line.startswith("%")]
    exec("\n".join(lines), names := {})
    labels = " ".join(label.get_text() for axes in eval(last, names).axes for label in axes.get_yticklabels())
    assert (NOTEBOOK.parent / names["source"]).resolve() == ROOT.resolve()
    assert not names["results"].failures and "PCA" in labels and "refit" in labels
