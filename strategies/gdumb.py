from typing import Annotated, Any, ClassVar

from pydantic import Field

from ccrl_avalanche.training.experiences import Batches
from ccrl_avalanche.training.memory import Memory
from ccrl_avalanche.training.strategy import Reads, Restarting
from ccrl_strategies.tuned import FOR_FLOW, TUNED

Passes = Annotated[
    Annotated[int, Field(ge=1)] | Annotated[str, Field(pattern=r"^\d+(\.\d+)?x$")],
    Field(description="passes over the memory an epoch; 2x gives twice the steps that all rows would"),
]
TUNED_SHARE = 256 / 10_000
"""Of a domain's rows, in the memory, where the passes were tuned."""


class GDumb(Restarting):
    """After each domain, trains afresh on the memory alone.

    After Prabhu et al., 2020. Avalanche's plugin is right, but has only a total budget and collates row by row.
    """

    reads: Reads = "memory"
    replaces_loader = True
    # These take more epochs where domains are small, so a fixed number of passes would then take far too long.
    tuned: ClassVar = {
        "flow": {"passes": f"{FOR_FLOW['gdumb']['passes'] * TUNED_SHARE:.2f}x"},
        "conv_vae": {"passes": "1x"},
    }

    def __init__(
        self,
        memory: Annotated[int, Field(ge=1, description="rows kept of each domain")] = 256,
        passes: Passes = TUNED["gdumb"]["passes"],
    ) -> None:
        super().__init__()
        self.memory, self.passes, self.seen = Memory(memory), passes, 0

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        super().before_training_exp(strategy, **kwargs)
        self.memory.add(strategy)
        self.seen += len(strategy.experience.dataset)
        passes = self.passes
        if isinstance(passes, str):
            passes = max(1, round(float(passes.removesuffix("x")) * self.seen / len(self.memory)))
        strategy.dataloader = Batches(self.memory.x, self.memory.domain, strategy.train_mb_size, passes=passes)
