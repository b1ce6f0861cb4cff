"""A problem's tables as rows of plain text. The page, LaTeX and the terminal each escape them in their own way."""

from ccrl_avalanche.reports.problems import SCORES, Method, Problem
from ccrl_avalanche.reports.statistics import Estimate

Table = list[list[str]]
"""The header, then the rows."""


def ranking(problem: Problem) -> Table:
    scores = SCORES if problem.has_truth else ("loss",)
    table = [["method", *scores, "forgetting", "seconds", "bytes stored", "seeds"]]
    for method in problem.methods:
        costs = [
            _mean(method, "forgetting", ".3f"),
            _mean(method, "train_seconds", ".1f"),
            _mean(method, "stored_bytes", ",.0f"),
        ]
        table.append([method.label, *(str(method.estimate(s)) for s in scores), *costs, str(len(method.final("loss")))])
    if problem.has_truth:
        data, seeds = problem.everything, str(len(problem.everything.final("loss")))
        table.append(
            ["floor (raw observations)", *(str(data.estimate(f"floor_{s}")) for s in SCORES), "", "", "", seeds]
        )
        if "label_only_mcc" in data.rows:
            table.append(["the domain's mean alone", "0", str(data.estimate("label_only_mcc")), "", "", "", seeds])
    return table


def against_floor(problem: Problem) -> Table:
    table = [["method", *(cell for s in SCORES for cell in (f"{s} − floor", "verdict")), "mcc_within, all latents"]]
    for method in problem.methods:
        gains = [method.gain(score) for score in SCORES]
        cells = [cell for gain in gains for cell in (f"{gain:+.3f}", _verdict(gain))]
        table.append([method.label, *cells, str(method.estimate("all_latents_mcc_within"))])
    return table


def between_methods(problem: Problem) -> Table:
    table = [["ahead", "behind", f"difference in {problem.ranked_by}", "seeds", "verdict"]]
    for pair in problem.differences():
        verdict = "a clear difference" if pair.clear else "these seeds cannot tell them apart"
        table.append([pair.ahead.label, pair.behind.label, f"{pair.estimate:+.3f}", str(pair.estimate.count), verdict])
    return table


def _verdict(gain: Estimate) -> str:
    return "above the floor" if gain.low > 0 else "below the floor" if gain.high < 0 else "cannot tell"


def _mean(method: Method, figure: str, spec: str) -> str:
    estimate = method.estimate(figure)
    return format(estimate.mean, spec) if estimate.count else "n/a"


def summary(problem: Problem) -> str:
    """One sentence on whether the leader's place means anything."""
    leader = problem.methods[0]
    pairs = [pair for pair in problem.differences() if leader is pair.ahead or leader is pair.behind]
    level = [
        pair.behind if leader is pair.ahead else pair.ahead for pair in pairs if not pair.clear or leader is pair.behind
    ]
    if not pairs:
        return ""
    if not level:
        return f"{leader.label} is clearly ahead of every other method on {problem.ranked_by}."
    others = "; ".join(method.label for method in level)
    return f"{leader.label} has the best mean {problem.ranked_by}, but these seeds cannot tell it apart from: {others}."
