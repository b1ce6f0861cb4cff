"""Which runs a comparison's grids come to, and the settings under which its report lists each."""

from collections.abc import Mapping, Sequence
from typing import Any

from ccrl_avalanche.runs.identity import folder_name, identity, meaning
from ccrl_avalanche.runs.plan import RunPlan

SPELT = ("strategy", "stream", "model", "data")
"""The settings that can be written in several ways. The report uses the first way that the comparison wrote each."""


def roster(runs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """For each distinct run: its folder's `name`, its `settings`, and its `position` in `runs`.

    It loads every strategy and model, so a worker calls it.
    """
    from ccrl_avalanche.runs.resolution import resolve

    spellings: dict[tuple[str, Any], Any] = {}
    found: dict[tuple[str, str], tuple[dict[str, Any], dict[str, Any]]] = {}
    for position, plan in enumerate(RunPlan.many(runs)):
        run = resolve(plan)
        name, meant, shown = folder_name(run, identity(run)), meaning(run), plan.settings.model_dump(mode="json")
        shown |= {key: spellings.setdefault((key, meant[key]), shown[key]) for key in SPELT}
        shown |= {"model_latents": meant["model_latents"], **dict.fromkeys(run.unused)}
        # Seeds that give one and the same run, as when the data's and the training's are both fixed, are no replicates.
        entry = {"name": name, "position": position, "settings": shown}
        found.setdefault((name, repr(meant | {"seed": None})), (meant, entry))
    # A run that is scored after every domain includes the same run scored less often.
    whole = {repr(meant) for meant, _ in found.values() if not meant["score_at"]}
    return [
        entry for meant, entry in found.values() if not meant["score_at"] or repr(meant | {"score_at": ()}) not in whole
    ]
