from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from ccrl_avalanche.ica.learner import Learner
from ccrl_avalanche.ica.options import Effort, RowsKept
from ccrl_avalanche.training.experiences import exact_rows_of
from ccrl_avalanche.training.refitting import Refitting
from ccrl_avalanche.training.strategy import Reads


class Refit(Refitting):
    """After each domain, fits fresh starts and the previous flow to the memory and that domain. The likeliest stays.

    This is `ContinualICA.partial_fit`, once a domain. The run's epochs, batch size and learning rate do not apply.
    """

    reads: Reads = "memory"
    needs: ClassVar = {"adopt": "it ranks fits by exact likelihood, so use model flow"}

    def __init__(
        self,
        memory: Annotated[
            RowsKept | Literal["generated"],
            Field(description="rows kept of each domain, or generated for a density model of each"),
        ] = 256,
        effort: Annotated[Effort, Field(description="scales the steps of every fit")] = 1.0,
    ) -> None:
        super().__init__()
        self.reads = "nothing" if memory == "generated" else "memory"
        self.memory, self.effort = memory, effort
        self.learner: Learner | None = None

    def uses_selection(self) -> bool:
        return self.memory != "generated"

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        arrival = exact_rows_of(strategy.experience)
        self.learner = self.learn(strategy, self.learner, [arrival], memory=self.memory, effort=self.effort)
