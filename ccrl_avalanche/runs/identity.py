"""A run's identity: its resolved settings, its data, and the code that runs.

Two runs with the same identity give the same numbers, so one may stand for the other. Nothing else counts: not how a
name or path is spelt, not an option at its default, and not a setting that nothing reads.

The one exception is a machine that cannot compile, and so rounds differently. `config.json` then says so.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ccrl_avalanche.common.formats import versions
from ccrl_avalanche.runs.plan import RunPlan
from ccrl_avalanche.runs.settings import STEP_SETTINGS
from ccrl_avalanche.runs.source import core_digest, core_files

if TYPE_CHECKING:
    from ccrl_avalanche.runs.resolution import Resolution


def identity(run: Resolution) -> dict[str, Any]:
    """As it stands in `config.json`. The stream and its options count only through the rows that they give."""
    plan, settings = run.plan, run.settings
    resolved = {
        "strategy": [[one.name, one.arguments(run.for_a_strategy(one))] for one in plan.strategies],
        "model": [plan.model.name, plan.model.arguments(run.for_the_model)],
        "model_changing": run.for_the_model["changing"],
        "selection": None if "selection" in run.unused else [plan.selection.name, plan.selection.arguments({})],
        "domains": settings.domains,
        "seed": settings.training_seed,
        "score_domains": settings.score_domains,
        "score_at": _scored(plan),
        "device": settings.device.removesuffix(":0"),
        "threads": settings.threads,
    } | {name: getattr(settings, name) for name in STEP_SETTINGS if name not in (*run.unused, "compile")}
    return {
        "resolved": json.loads(json.dumps(resolved)),  # tuples become lists, as they will be when read back
        "data": plan.data.digest,
        "source": _digest([core_digest(), _plugin_digests(plan, "selection" not in run.unused)]),
        "versions": versions(),
        "compiled": run.compiles,
        "objects": [part.token for part in (*plan.plugins, plan.stream) if part.token] or None,
    }


def folder_name(run: Resolution, identity: dict[str, Any]) -> str:
    """A name that differs whenever the identity does."""
    plan = run.plan
    words = "-".join(part.name for part in (*plan.strategies, plan.model, plan.stream))
    return re.sub(r"[^\w-]", "_", words)[:120] + f"-seed{plan.settings.training_seed}-{_digest(identity)[:10]}"


def meaning(run: Resolution) -> dict[str, Any]:
    """The settings with one value for all spellings, and None for one that is unused or follows from the others.

    A comparison lists a run once for each meaning: two of its grids may reach the same identity by different routes.
    """
    plan, settings = run.plan, run.settings
    same = {
        "strategy": tuple(one.meaning(run.for_a_strategy(one)) for one in plan.strategies),
        "stream": plan.stream.meaning(settings.for_the_stream),
        "model": plan.model.meaning(run.for_the_model),
        "selection": plan.selection.meaning({}),
        "data": tuple(str(Path(file).resolve()) for file in settings.data),
        "score_at": tuple(_scored(plan)),
        "device": settings.device.removesuffix(":0"),
        "compile": run.compiles,
    }
    for name in ("latents", "changing"):
        same[f"model_{name}"] = None if run.for_the_model[name] == getattr(settings, name) else run.for_the_model[name]
    return settings.model_dump() | same | dict.fromkeys(run.unused)


def request_digest(plans: Iterable[RunPlan]) -> str:
    """Of all that these plans' identities are worked out from. While it stays the same, so do they.

    It needs no PyTorch, so a finished comparison is recognised in a second.
    """
    core = [(file.stat().st_mtime_ns, file.stat().st_size) for file in core_files()]
    each = [(plan.asked.model_dump(exclude_unset=True), plan.data.digest, _plugin_digests(plan)) for plan in plans]
    return _digest([each, core, versions()])


def _scored(plan: RunPlan) -> list[int]:
    """The numbers of domains after which it is scored. Empty if that is after every one."""
    counts = sorted({*plan.settings.score_at, plan.settings.domains})
    return counts if plan.settings.score_at and len(counts) < plan.settings.domains else []


def _plugin_digests(plan: RunPlan, with_selection: bool = True) -> list[str | None]:
    parts = [part for part in plan.plugins if with_selection or part is not plan.selection]
    return [part.source.digest if part.source else part.token for part in parts]


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
