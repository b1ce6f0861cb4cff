"""What a plan's settings come to, once its strategies and model have declared what they use."""

import math
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.machine import compiler_found
from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.runs.component import Component
from ccrl_avalanche.runs.plan import RunPlan
from ccrl_avalanche.runs.settings import STEP_SETTINGS
from ccrl_avalanche.training import stock
from ccrl_avalanche.training.composition import takes_steps

STEPS_WORTH_COMPILING = 100
"""In one domain. So short a run does not repay compiling, but every later run of that model finds the kernel cached."""


@dataclass(frozen=True)
class Resolution:
    plan: RunPlan
    for_the_model: dict[str, Any]
    unused: frozenset[str]
    """The settings that have no effect on this run."""
    compiles: bool

    def for_a_strategy(self, strategy: Component) -> dict[str, Any]:
        return {"memory": self.plan.settings.memory} | stock.defaults(strategy.cls)


def resolve(plan: RunPlan) -> Resolution:
    settings, model = plan.settings, plan.model.cls
    if not issubclass(model, LatentModel):
        raise InputError(f"{settings.model} is not a model: derive it from ccrl_avalanche.LatentModel")
    for strategy in plan.strategies:
        if not strategy.is_ready_made:
            stock.admit(strategy.cls)
    steps = all(takes_steps(strategy.cls, model) for strategy in plan.strategies)
    # Nobody knows how many latents real data has. The learner counts them, and gradient steps take one a column.
    counted = not steps and plan.data.is_real and "latents" not in plan.asked.model_fields_set
    shape = {
        "observations": plan.domains[0].train.x.shape[1],
        "latents": settings.model_latents or ("auto" if counted else settings.latents),
        "changing": settings.changing if settings.model_changing is None else settings.model_changing,
    }
    for name, value in shape.items():
        if value == "auto" and not model.offers("adopt"):
            raise InputError(f"the model {settings.model} cannot infer model_{name}: give a number")
    unused = set() if steps else set(STEP_SETTINGS)
    if not any(strategy.reads("memory") for strategy in plan.strategies):
        unused.add("memory")
    return Resolution(plan, shape, frozenset(unused), steps and _compiles(plan, model))


def compiled_part(module: str, name: str) -> Any:
    """A class of the folder `compiled`, or None if that cannot be imported."""
    try:
        return getattr(import_module(f"ccrl_avalanche.compiled.{module}"), name)
    except ImportError:
        return None


def _compiles(plan: RunPlan, model: type[LatentModel]) -> bool:
    settings = plan.settings
    # Counted for one domain, so that a longer run begins exactly as a shorter one does.
    steps = settings.epochs * math.ceil(len(plan.domains[0].train.x) / settings.batch_size)
    if settings.compile == "off" or (settings.compile == "auto" and steps < STEPS_WORTH_COMPILING):
        return False
    obstacles = {
        "there is no C++ compiler": not compiler_found(),
        f"the model {settings.model} is not traceable": not model.traceable,
        "it is for the CPU only": settings.device != "cpu",
        "ccrl_avalanche.compiled cannot be imported": compiled_part("step", "CompiledStep") is None,
    }
    if settings.compile == "on" and any(obstacles.values()):
        raise InputError(f"compile=on cannot be met: {next(why for why, met in obstacles.items() if met)}")
    return not any(obstacles.values())
