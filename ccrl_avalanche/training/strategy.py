"""The base of our strategies: an Avalanche plugin that declares what it does with the past."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal

from avalanche.core import SupervisedPlugin
from pydantic import Field
from torch import Tensor

from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.training.memory import Memory

Reads = Literal["nothing", "memory", "everything"]
RowsKept = Annotated[int, Field(ge=0, description="rows kept of each domain")]
Ratio = Annotated[float, Field(ge=0, le=100, description="replayed rows for each current row of a batch")]
Strength = Annotated[float, Field(ge=0, description="weight of the added loss; 0 turns it off")]


class Strategy(SupervisedPlugin):
    """A continual-learning rule. `ccrl-bench check` holds it to the declarations below.

    As everywhere in Avalanche, the `strategy` that a callback receives is the template, with the model,
    optimiser and current batch. A run fills in `memory` if the constructor names it.
    """

    reads: Reads = "nothing"
    """Which rows of earlier domains it may use: none, `memory` rows a domain, or all. All makes it a bound."""

    restarts = False
    """Whether the model after a domain owes nothing to the weights learned before."""

    replaces_loader = False
    """Whether it sets the rows of an epoch. Two such plugins cannot be composed."""

    needs: ClassVar[Mapping[str, str]] = {}
    """The optional methods that a model must offer, each with the reason to give when it does not."""

    tuned: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """By a model's name, the options that a run gives it in place of the constructor's defaults. Not inherited."""

    @classmethod
    def takes_steps(cls, model: type[LatentModel]) -> bool:
        """Whether the template's epochs train such a model. If not, their settings and other strategies do nothing."""
        return True

    def row_budget(self, memory: int) -> tuple[int, int]:
        """The rows that it may hold, given its argument `memory`: so many of each domain, plus so many in all."""
        return memory, 0

    def uses_selection(self) -> bool:
        """Whether the run's `--selection` chooses the rows that it keeps. It does in any `Memory` with a budget."""
        return any(isinstance(part, Memory) and part.rows is not None for part in vars(self).values())

    def check_model(self, model: LatentModel) -> None:
        """Raise `InputError`, with the reason, if this strategy cannot train `model`."""

    def metrics(self) -> dict[str, float]:
        """Figures of its own, logged after every domain."""
        return {}


def overrides(plugin: Any, callbacks: Iterable[str]) -> bool:
    """Whether the plugin does anything in any of these callbacks."""
    own = {name: getattr(plugin, name) for name in callbacks if hasattr(plugin, name)}
    return any(getattr(call, "__func__", call) is not getattr(SupervisedPlugin, name) for name, call in own.items())


class Restarting(Strategy):
    """Begins each domain from the run's first weights, with a fresh optimiser."""

    restarts = True

    def __init__(self) -> None:
        super().__init__()
        self.first_weights: dict[str, Tensor] = {}

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        if not self.first_weights:
            self.first_weights = {name: t.detach().clone() for name, t in strategy.model.shared_state().items()}
        strategy.model.restart(self.first_weights)
        strategy.optimizer.state.clear()
