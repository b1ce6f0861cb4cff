import shutil
from pathlib import Path

import pytest
from helpers import FLAGS, PLUGINS, SMALL, STREAM, cli, small_run

from ccrl_avalanche import InputError, compare
from ccrl_avalanche.experiments.job import Job
from ccrl_avalanche.experiments.suite import Suite, shipped_suites


def test_a_comparison_pairs_seeds_isolates_failures_and_reuses_what_is_finished():
    shutil.copy(PLUGINS, "mine.py")
    strategies = ["mine.py:Interrupted[cue=a]", "mine.py:Interrupted[cue=b]", "naive"]
    command = ["compare", *(f"--strategy={name}" for name in strategies), *FLAGS, "--seeds=2", "--jobs=1", "--out=c"]
    Path("a").write_text("kill")
    Path("b").write_text("raise")

    first = cli(*command)
    page = Path("c/report.html").read_text()
    assert first.exit_code == 1 and first.output.count(": done") == 4
    assert "its process died" in page and "ZeroDivisionError: &lt;b&gt;as asked" in page

    second = cli(*command)
    assert second.exit_code == 0 and "6 runs, of which 4 are finished" in second.output
    assert "no result" not in Path("c/report.html").read_text()

    stamps = {path: path.stat().st_mtime_ns for path in [*Path("c/runs").rglob("*"), Path("c/report.html")]}
    results = compare(strategy=strategies, stream=STREAM, seeds=2, out="c", **SMALL)
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}
    final = results.table.query("domain == 3").set_index(["strategy", "seed"])
    assert final.groupby("seed")["floor_mcc"].nunique().tolist() == [1, 1]
    assert final.loc[(strategies[0], 0), "mcc"] == final.loc[(strategies[1], 0), "mcc"] == small_run("gem")["mcc"]


def test_a_misspelt_option_is_refused_before_any_run():
    result = cli("compare", "--strategy=naive", "--strategy=gem[margn=1]", *FLAGS, "--jobs=1", "--out=c")
    assert result.exit_code == 1 and "Did you mean margin?" in result.output
    assert not Path("c/runs").exists()


def test_a_runs_identity_follows_settings_data_versions_and_source(monkeypatch):
    Path("helper_of_idea.py").write_text("STRENGTH = 1")
    Path("idea.py").write_text("import helper_of_idea\nfrom ccrl_strategies.naive import Naive")
    Path("rows.txt").write_text("20")
    Path("files.py").write_text(
        "from ccrl_benchmarks.synthetic import Gauss\n"
        "class FromFile(Gauss):\n"
        "    def __init__(self): super().__init__(rows=int(open('rows.txt').read()))"
    )

    def name(**settings):
        return Job("idea.py:Naive", "files.py:FromFile", domains=2, **settings).name

    names = [name(), name(epochs=3)]
    assert name() == names[0]
    for file, addition in {"helper_of_idea.py": "0", "idea.py": " # edited", "rows.txt": "0"}.items():
        Path(file).write_text(Path(file).read_text() + addition)
        names.append(name())
    monkeypatch.setattr("ccrl_avalanche.experiments.job.versions", lambda: {"torch": "99"})
    assert len({*names, name()}) == 6


def test_flags_win_over_grids_and_grids_over_the_top_level():
    Path("suites").mkdir()
    Path("suites/idea.py").touch()
    Path("suites/s.toml").write_bytes(
        b'\xef\xbb\xbfStream = "gauss"\r\nepochs = 7\r\nseeds = [3, 4]\r\nbatch-size = 9\r\nscore_at = [1, 2]\r\n'
        b'[[grid]]\r\nstrategy = ["gem", ["ewc", "replay"], "gem"]\r\nmemory = [8, 16]\r\n'
        b'[[grid]]\r\nstrategy = "idea.py:Mine[x=1]"\r\nepochs = 1\r\n'
    )
    runs = Suite.of("suites/s.toml", None, {"batch_size": ("5",)}).runs
    common = {"stream": "gauss", "batch_size": "5", "score_at": [1, 2]}
    assert len(runs) == 2 * (4 + 1)
    assert common | {"strategy": ["ewc", "replay"], "memory": 16, "epochs": 7, "seed": 4} in runs
    assert common | {"strategy": "suites/idea.py:Mine[x=1]", "epochs": 1, "seed": 3} in runs
    assert {run["seed"] for run in Suite.of("suites/s.toml", 3, {"seed": "100"}).runs} == {100, 101, 102}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("strategy = gem", "not TOML"),
        ('strategy = "gem"', "stream is required"),
        ('strategy = "gem"\nstream = "gauss"\nepoch = 3', "Did you mean epochs"),
        ('strategy = []\nstream = "gauss"', "strategy is empty"),
        ('strategy = "gem"\nstream = "gauss"\nseeds = 0', "seeds is empty"),
        ('strategy = "gem"\nstream = "gauss"\nseeds = 1000000', "past the limit"),
        ('[grid]\nstrategy = "gem"', "two brackets"),
    ],
)
def test_a_bad_suite_is_refused_with_the_cause(text, cause):
    Path("s.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        compare("s.toml", out="c")
    assert not Path("c").exists()


def test_a_folder_with_other_files_is_refused():
    Path("c").mkdir()
    Path("c/results.csv").write_text("mine")
    with pytest.raises(InputError, match="holds no comparison"):
        compare(strategy="naive", stream=STREAM, out="c")


def test_the_papers_suites_are_shipped():
    assert {"figure4", "figure5a", "figure5b", "table1", "scatter", "repeated", "order", "proposition2"} <= set(
        shipped_suites()
    )


@pytest.mark.parametrize("name", shipped_suites())
def test_every_shipped_suite_describes_runs_that_can_start(name):
    runs = Suite.of(name, 1, {}).runs
    assert len({job.name for job in Job.many(runs)}) == len(runs) > 0
