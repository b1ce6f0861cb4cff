"""What a plan's settings come to, once its strategies and model have declared what they use."""

import math
from dataclasses import dataclass
from typing import Any

from ccrl_avalanche.common.errors import InputError, unknown
from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.models.transformer import Transformer
from ccrl_avalanche.runs.compiling import should_compile
from ccrl_avalanche.runs.component import Component, is_transformer
from ccrl_avalanche.runs.options import signature
from ccrl_avalanche.runs.plan import RunPlan
from ccrl_avalanche.runs.settings import STEP_SETTINGS, Settings
from ccrl_avalanche.training import stock
from ccrl_avalanche.training.composition import takes_steps

RECIPE = ("steps", "epochs", "batch_size", "learning_rate", "decay", "clip_norm")


@dataclass(frozen=True)
class Resolution:
    plan: RunPlan
    settings: Settings
    """The plan's, with the model's own defaults filled in."""
    model: type[LatentModel]
    for_the_model: dict[str, Any]
    unused: frozenset[str]
    """The settings that have no effect on this run."""
    compiles: bool
    """Whether it tries to compile its step. The machine that runs it may be unable to."""

    def for_a_strategy(self, strategy: Component) -> dict[str, Any]:
        tuned = vars(strategy.cls).get("tuned", {}).get(self.plan.model.name, {})
        return {"memory": self.settings.memory} | stock.defaults(strategy.cls) | dict(tuned)


def resolve(plan: RunPlan) -> Resolution:
    model = Transformer if is_transformer(plan.model.cls) else plan.model.cls
    if not issubclass(model, LatentModel):
        raise InputError(
            f"{plan.settings.model} is not a model: derive it from ccrl_avalanche.LatentModel, "
            "or give it scikit-learn's fit and transform"
        )
    if not model.terms and not plan.domains[0].test.changing.size:
        raise InputError(
            f"{plan.settings.model} has no loss and the data no true changing latents, so nothing to score"
        )
    for strategy in plan.strategies:
        if not strategy.is_ready_made:
            stock.admit(strategy.cls)
    settings = _with_recipe(plan, model)
    learner = not all(takes_steps(strategy.cls, model) for strategy in plan.strategies)
    # Nobody knows how many latents real data has. The learner counts them, and other models take one a column.
    counted = learner and plan.data.is_real and "latents" not in plan.asked.model_fields_set
    shape = {
        "observations": plan.domains[0].train.x.shape[1],
        "latents": settings.model_latents or ("auto" if counted else settings.latents),
        "changing": settings.changing if settings.model_changing is None else settings.model_changing,
        "image_shape": plan.data.image_shape,
    }
    for name, value in shape.items():
        if value == "auto" and not model.offers("adopt"):
            raise InputError(f"the model {settings.model} cannot infer model_{name}: give a number")
    if model is Transformer:
        shape["n_components"] = shape["latents"]
    steps = model.takes_steps and not learner
    unused = set() if steps else set(STEP_SETTINGS)
    if not any(strategy.reads("memory") for strategy in plan.strategies):
        unused.add("memory")
    if not any(map(_may_keep_rows, plan.strategies)):
        unused.add("selection")
    compiles = steps and should_compile(settings, model, settings.epochs * _epoch_steps(plan, settings))
    return Resolution(plan, settings, model, shape, frozenset(unused), compiles)


def _may_keep_rows(strategy: Component) -> bool:
    """An object, or a constructor that takes a budget, may decide for itself what it reads."""
    declared = stock.declaration(strategy.cls).reads == "memory"
    return declared or strategy.is_ready_made or "memory" in signature(strategy.cls)


def _with_recipe(plan: RunPlan, model: type[LatentModel]) -> Settings:
    given = plan.asked.model_fields_set
    recipe = {name: value for name, value in model.recipe.items() if name not in given}
    for name in recipe.keys() - set(RECIPE):
        raise unknown(f"entry in the recipe of {model.__name__}", name, RECIPE)
    steps = recipe.pop("steps", None)
    checked = Settings.of(strategy="", stream="", **recipe)
    settings = plan.settings.model_copy(update=checked.model_dump(include=set(recipe)))
    if steps and "epochs" not in given:
        settings = settings.model_copy(update={"epochs": math.ceil(steps / _epoch_steps(plan, settings))})
    return settings


def _epoch_steps(plan: RunPlan, settings: Settings) -> int:
    """Counted for the first domain, so that a longer run begins exactly as a shorter one does."""
    return math.ceil(len(plan.domains[0].train.x) / settings.batch_size)
