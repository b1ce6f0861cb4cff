import json
import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from helpers import cli
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.text import Text
from scipy import stats

from ccrl_avalanche import InputError, figure, report
from ccrl_avalanche.reports import latex, tables
from ccrl_avalanche.reports.problems import problems
from ccrl_avalanche.reports.results import SETTINGS, Results, load_results
from ccrl_avalanche.reports.statistics import Estimate, holm
from ccrl_avalanche.reports.style import PaperFigure
from ccrl_avalanche.reports.view import View
from ccrl_avalanche.runs.plots import mark_stages

NAMES = ["=1+1", "<script>document.title='x'</script>", "_a$b_%$\\x{&#~^", "[gem]", "'quoted"]
LUCK = [0.1, 0.5, 0.3, 0.7, 0.2]


def table_of(scores, **settings):
    """`scores` maps a strategy to its mcc_within by seed. The floor is LUCK."""
    about = (
        dict.fromkeys(SETTINGS, "") | {"stream": "gauss", "latents": "4", "changing": "2", "domains": "2"} | settings
    )
    rows = []
    for name, values in scores.items():
        for seed, value in enumerate(values):
            figures = {
                "mcc": 1 - value,
                "mcc_within": value,
                "floor_mcc": 0.8,
                "floor_mcc_within": LUCK[seed],
                "loss": value,
            }
            run = {
                "strategy": name,
                "reads": "everything" if name == "joint" else "memory",
                "run": "-".join([f"r{len(rows)}", *filter(str.isalnum, settings.values())]),
                "seed": seed,
            }
            rows += [about | run | figures | {"domain": t, "train_seconds": t, "stored_bytes": 9} for t in (1, 2)]
    return pd.DataFrame(rows)


@given(st.lists(st.integers(-100, 100), min_size=2, max_size=12, unique=True))
def test_intervals_and_p_values_equal_scipys(values):
    estimate, expected = Estimate.of([*values, np.nan]), stats.ttest_1samp(values, 0)
    assert (estimate.low, estimate.high, estimate.p) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


def test_holm_steps_down_and_stops_at_the_first_failure():
    assert holm([0.04, 0.012, 0.026, 0.016]) == [False, True, False, True]
    assert holm([0.049, 0.024]) == [True, True]


def test_pairing_finds_a_small_steady_lead_and_says_when_there_is_none():
    wobble = np.array([0.001, -0.001, 0.002, 0, -0.002])
    scores = {"steady": LUCK + wobble + 0.02, "plain": LUCK - wobble, "joint": LUCK + wobble * 90 + 0.03}
    (problem,) = problems(table_of(scores))
    assert [row[0] for row in tables.ranking(problem)[1:]] == [
        "joint (bound)",
        "steady",
        "plain",
        "floor (raw observations)",
    ]
    assert [row[2] for row in tables.against_floor(problem)[1:]] == ["cannot tell", "above the floor", "cannot tell"]
    assert [pair.clear for pair in problem.differences] == [False, False, True]
    assert "cannot tell it apart from: steady; plain" in tables.summary(problem)


def test_one_seed_gives_no_interval_and_no_verdict():
    (problem,) = problems(table_of({"a": [0.9], "b": [0.1]}))
    assert tables.ranking(problem)[1][2] == "0.900" and not problem.differences[0].clear


def test_a_missing_seed_is_left_out_of_the_pair_only():
    (problem,) = problems(table_of({"a": [0.2, 0.2, 0.9], "b": [0.3, 0.31]}))
    (pair,) = problem.differences
    assert [method.name for method in problem.methods] == ["a", "b"]
    assert (pair.ahead.name, pair.estimate.count, pair.estimate.mean) == ("b", 2, pytest.approx(0.105))


def test_other_data_or_settings_are_never_averaged_together():
    parts = [table_of({"a": LUCK}, **changed) for changed in ({"memory": "8"}, {"memory": "16"}, {"latents": "8"})]
    first, second = problems(pd.concat([*parts, parts[0]]))
    assert {method.name: method.estimate("mcc").count for method in first.methods} == {
        "a, memory=8": 5,
        "a, memory=16": 5,
    }
    assert "2 of 8 latents" in second.name


def test_without_truth_losses_are_ranked_within_one_model_only():
    parts = [
        table_of({"a": LUCK, "b": np.add(LUCK, -0.1)}, model=model).drop(columns="mcc") for model in ("vae", "flow")
    ]
    assert [[method.name for method in problem.methods] for problem in problems(pd.concat(parts))] == [["b", "a"]] * 2


def test_seeds_that_gave_the_same_numbers_count_once():
    table = table_of({"a": [0.9] * 5, "b": [0.1] * 5}, data_seed="1").assign(floor_mcc_within=0.3)
    (problem,) = problems(table)
    assert tables.ranking(problem)[1][2] == "0.900" and tables.ranking(problem)[1][-1] == "1"
    assert not problem.differences[0].clear and tables.against_floor(problem)[1][2] == "cannot tell"
    assert "same rows" in problem.cautions()[0]


def test_verdicts_against_the_floor_allow_for_their_number():
    rng, wrong = np.random.default_rng(0), 0
    for _ in range(15):
        (problem,) = problems(table_of({str(i): LUCK + rng.normal(0, 0.1, 5) for i in range(20)}))
        wrong += any(row[2] != "cannot tell" for row in tables.against_floor(problem)[1:])
    assert wrong <= 3  # uncorrected, two reports in three would hold one


def test_one_run_under_two_names_is_not_ranked_against_itself():
    table = table_of({"replay": LUCK})
    assert len(problems(pd.concat([table, table.assign(strategy="replay[memory=256]")]))[0].methods) == 1


@given(st.integers(0, 1000))
def test_no_tier_holds_a_clear_difference_and_hiding_methods_changes_none(seed):
    rng = np.random.default_rng(seed)
    table = table_of({name: rng.normal(rng.uniform(), 0.03, 5) for name in "abcde"})
    (problem,), (part,) = problems(table), problems(table, View(method=["e", "b"]))
    assert all(problem.tiers[pair.ahead] < problem.tiers[pair.behind] for pair in problem.differences if pair.clear)
    tiers = {row[0]: row[1] for row in tables.ranking(problem)}
    assert [row[:2] for row in tables.ranking(part)[1:3]] == [["e", tiers["e"]], ["b", tiers["b"]]]


@pytest.mark.parametrize("tests", [1, 10])
def test_the_seeds_that_would_settle_a_pair_do_so_four_times_in_five(tests):
    needed = Estimate.of(0.5 + np.array([-1, 0, 1])).seeds_to_settle(tests)
    p = stats.ttest_1samp(np.random.default_rng(0).normal(0.5, 1, (needed, 5000)), 0).pvalue
    assert np.mean(p < 0.05 / tests) == pytest.approx(0.81, abs=0.02)
    assert Estimate.of([-1, 1.001]).seeds_to_settle(tests) is None


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    table = table_of({name: np.add(LUCK, i / 50) for i, name in enumerate(NAMES)}, stream="$s_<i>%")
    (folder / "results.csv").write_text(Results("", View(), table, []).csv())
    (folder / "comparison.json").write_text(json.dumps({"format": 1, "title": "<u>t</u>", "runs": {}}))
    report(folder)
    return folder


def needs(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"{program} is not installed")


def test_names_stay_text_in_the_csv_and_the_terminal(awkward):
    assert not pd.read_csv(awkward / "results.csv")["strategy"].str.startswith("=").any()
    assert load_results(awkward).table["strategy"].unique().tolist() == NAMES
    output = cli("report", awkward).output
    assert all(name in output for name in NAMES)


@needs("chromium")
def test_the_page_shows_its_figures_offline_and_names_stay_text(awkward, tmp_path):
    probe = tmp_path / "probe.html"
    probe.write_text(
        f"""<pre id=out></pre><iframe src="{(awkward / "report.html").as_uri()}" onload="
        const d = this.contentDocument;
        out.textContent = encodeURIComponent(JSON.stringify({{title: d.title, text: d.body.textContent,
          markup: d.querySelectorAll('script, u, i, link').length, images: [...d.images].map(i => i.naturalWidth),
          requests: this.contentWindow.performance.getEntriesByType('resource').length}}))"></iframe>"""
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom" + (" no-sandbox" if os.geteuid() == 0 else "")
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/profile",
        probe.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    seen = json.loads(unquote(dom.partition('<pre id="out">')[2].partition("</pre>")[0]))
    assert (seen["title"], seen["markup"], seen["requests"]) == ("<u>t</u>", 0, 0)
    assert len(seen["images"]) == 3 and min(seen["images"]) > 500
    assert all(name in seen["text"] for name in [*NAMES, "$s_<i>%"])


def pdf_text(path):
    return subprocess.check_output(["pdftotext", "-layout", path, "-"], text=True)


@needs("pdftotext")
def test_names_stay_text_in_the_figures(awkward):
    text = pdf_text(awkward / "figures" / "problem1-curves.pdf")
    assert all(name in text for name in NAMES)


@needs("pdffonts")
@pytest.mark.parametrize("kind", ["ranking", "curves", "costs"])
def test_a_figure_has_a_columns_width_legible_type_and_embedded_fonts(kind):
    table = table_of({f"a_long_name[with_an_option={i}]": np.add(LUCK, i / 99) for i in range(20)})
    drawn = figure(Results("", View(), table, []), kind, width="column")
    drawn.savefig("mine.pdf")
    texts = [text for text in drawn.findobj(Text) if text.get_text() and text.get_visible()]
    assert drawn.get_figwidth() == 3.25 and min(text.get_fontsize() for text in texts) >= 7
    assert drawn.bbox.x0 <= drawn.legends[0].get_window_extent().x0
    assert drawn.axes[0].get_position().height * drawn.get_figheight() > 1.2
    looks = [(line.get_color(), line.get_marker()) for line in drawn.legends[0].get_lines()]
    assert len(set(looks)) == len(looks)
    fonts = subprocess.check_output(["pdffonts", "mine.pdf"], text=True).splitlines()[2:]
    assert fonts and all("TrueType" in font and font.split()[-5] == "yes" for font in fonts)


def test_the_two_stages_labels_stay_apart_however_close_their_lines_are():
    axes = PaperFigure((3.25, 2)).subplots()
    axes.set_xlim(0, 90)
    mark_stages(axes, changing=1, domains=90)
    axes.figure.draw_without_rendering()
    first, second = (text.get_window_extent() for text in axes.texts)
    assert not first.overlaps(second)


def test_a_view_chooses_orders_and_names_methods_and_metrics():
    table = table_of({"a[k=1]": np.add(LUCK, 0.2), "b": LUCK, "c": LUCK}).assign(mine=lambda t: t["seed"])
    view = {"method": ["b", "a[k=1]"], "metric": ["mine", "mcc_within"], "rename": {"a[k=1]": "Ours", "mine": "Cost"}}
    drawn = figure(results := Results("My title", View(), table, []), **view)
    assert [text.get_text() for text in drawn.legends[0].texts][:2] == ["b", "Ours"]
    assert drawn.axes[0].get_ylabel() == "Cost"
    cells = tables.ranking(problems(table, View(**view))[0])
    assert [row[:3] for row in cells[:2]] == [["method", "tier", "Cost"], ["b", "2", "2.000 ± 1.963"]]
    text = latex.document("My title", [("1", "", cells)])
    assert all(part in text for part in (r"\label{tab:my-title-1}", "\\midrule\n{b}", r"\textbf{Ours}"))
    for wrong, hint in [({"method": "bb"}, "mean b"), ({"metric": "mcc_witin"}, "mean mcc_within"), ({"x": "k"}, "k")]:
        with pytest.raises(InputError, match=hint):
            figure(results, **wrong)


@needs("pdflatex")
@needs("pdftotext")
@pytest.mark.parametrize("job", ["table", "paper"])
def test_the_latex_table_compiles_alone_and_inside_a_paper(awkward, job):
    shutil.copy(awkward / "table.tex", ".")
    Path("paper.tex").write_text(r"\documentclass{article}\begin{document}\input{table} The end.\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", job], check=True, capture_output=True)
    text = pdf_text(f"{job}.pdf")
    assert all(part in text for part in ("=1+1", "<script>", "[gem]", "%$", "0.440")) and ("The end" in text) == (
        job == "paper"
    )


def test_a_folder_without_a_comparison_is_refused():
    result = cli("report", "absent")
    assert result.exit_code == 1 and "holds no comparison" in result.output and not Path("absent").exists()
