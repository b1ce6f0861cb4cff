from typing import Annotated, Any, Literal

from pydantic import Field

from ccrl_avalanche.data.experiences import rows_of
from ccrl_avalanche.errors import InputError
from ccrl_avalanche.fitting.memories import GeneratedRows, StoredRows
from ccrl_avalanche.fitting.sample import FEWEST_TO_SPLIT, split
from ccrl_avalanche.models.base import LatentModel
from ccrl_avalanche.models.flow.model import Flow
from ccrl_avalanche.training.refitting import Refitting


class Refit(Refitting):
    """After each domain, fits fresh starts and the previous flow to the memory and that domain. The likeliest stays.

    It needs the flow model. The run's epochs, batch size and learning rate do not apply.
    """

    def __init__(
        self,
        memory: Annotated[
            Annotated[int, Field(ge=FEWEST_TO_SPLIT)] | Literal["generated"],
            Field(description="rows kept of each domain, or generated for a density model of each"),
        ] = 256,
        effort: Annotated[float, Field(gt=0, le=100, description="scales the steps of every fit")] = 1.0,
    ) -> None:
        super().__init__()
        self.reads = "nothing" if memory == "generated" else "memory"
        self.memory = GeneratedRows(effort) if memory == "generated" else StoredRows(memory)
        self.effort = effort

    def check_model(self, model: LatentModel) -> None:
        if not isinstance(model, Flow):
            raise InputError(
                f"refit ranks fits by exact likelihood, which {type(model).__name__} lacks: use model flow"
            )

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        earlier = self.memory.recall()
        current = split(rows_of(strategy.experience)[0].to(strategy.device))
        self.fit(strategy, [*earlier, current], warm=bool(earlier), effort=self.effort, brief=True)
        self.memory.add(current, strategy.model)
