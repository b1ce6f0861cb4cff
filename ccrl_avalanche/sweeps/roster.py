"""Which runs a comparison's grids come to, and the settings under which its report lists each."""

from collections.abc import Mapping, Sequence
from typing import Any

from ccrl_avalanche.runs.identity import folder_name, identity, meaning
from ccrl_avalanche.runs.plan import RunPlan

SPELT = ("strategy", "stream", "model", "selection", "data")
"""The settings that can be written in several ways. The report uses the first way that the comparison wrote each."""


def roster(runs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """For each distinct run: its folder's `name`, its `settings` and `options`, and its `position` in `runs`.

    It loads every strategy and model, so a worker calls it.
    """
    from ccrl_avalanche.runs.resolution import resolve

    spellings: dict[tuple[str, Any], Any] = {}
    found: dict[tuple[str, str], tuple[dict[str, Any], dict[str, Any]]] = {}
    named: dict[str, None] = {}
    for position, plan in enumerate(RunPlan.many(runs)):
        run = resolve(plan)
        name, meant, shown = folder_name(run, identity(run)), meaning(run), run.settings.model_dump(mode="json")
        shown |= {key: spellings.setdefault((key, meant[key]), shown[key]) for key in SPELT if key not in run.unused}
        shown |= {"model_latents": meant["model_latents"], **dict.fromkeys(run.unused)}
        # Seeds that give one and the same run, as when the data's and the training's are both fixed, are no replicates.
        entry: dict[str, Any] = {"name": name, "position": position, "settings": shown, "options": {}}
        parts = [(one, run.for_a_strategy(one)) for one in plan.strategies]
        parts += [(plan.stream, plan.settings.for_the_stream), (plan.model, run.for_the_model), (plan.selection, {})]
        for part, supplied in (pair for pair in parts if pair[0].kind not in run.unused):
            named |= dict.fromkeys(f"{part.kind}.{key}" for key in part.options)
            for key, value in part.arguments(supplied).items():
                column, cell = f"{part.kind}.{key}", value if type(value) in (int, float) else str(value)
                if key in part.options or column not in entry["options"]:  # composed plugins may share a name
                    entry["options"][column] = cell
        found.setdefault((name, repr(meant | {"seed": None})), (meant, entry))
    for _, entry in found.values():  # an option gets a column if any run names it
        entry["options"] = {column: entry["options"][column] for column in named if column in entry["options"]}
    # A run that is scored after every domain includes the same run scored less often.
    whole = {repr(meant) for meant, _ in found.values() if not meant["score_at"]}
    return [
        entry for meant, entry in found.values() if not meant["score_at"] or repr(meant | {"score_at": ()}) not in whole
    ]
