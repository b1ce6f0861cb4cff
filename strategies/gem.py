from typing import Annotated, Any, ClassVar

import numpy as np
import quadprog
import torch
from pydantic import Field
from torch import Tensor

from ccrl_avalanche.common.errors import TrainingError
from ccrl_avalanche.training.gradients import domain_gradients, flat_gradient, set_gradient
from ccrl_avalanche.training.memory import Memory
from ccrl_avalanche.training.strategy import Reads, RowsKept, Strategy
from ccrl_strategies.tuned import FOR_FLOW

RIDGE = 1e-12


class GEM(Strategy):
    """The paper's method: projects each gradient so that no earlier domain's loss rises (equation 7).

    After Lopez-Paz and Ranzato, 2017. Avalanche's plugin is slower, and its absolute ridge leaves
    small gradients almost unprojected.
    """

    reads: Reads = "memory"
    tuned: ClassVar = {"flow": FOR_FLOW["gem"]}

    def __init__(
        self,
        memory: RowsKept = 256,
        margin: Annotated[float, Field(ge=0, description="least weight of each memory gradient; equation 7 has 0")] = 0,
    ) -> None:
        super().__init__()
        self.memory, self.margin = Memory(memory), margin

    def after_backward(self, strategy: Any, **kwargs: Any) -> None:
        if len(self.memory):
            earlier = domain_gradients(strategy.model, self.memory)
            try:
                set_gradient(strategy.model, project(flat_gradient(strategy.model), earlier, self.margin))
            except FloatingPointError:
                raise TrainingError.at(strategy, "a gradient is not finite") from None

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        self.memory.add(strategy)


def project(gradient: Tensor, earlier: Tensor, margin: float = 0) -> Tensor:
    """The vector v nearest to `gradient` with `earlier` @ v ≥ 0, found through the dual problem."""
    vectors = torch.cat([earlier, gradient[None]]).double()
    gram = (vectors @ vectors.T).cpu().numpy()
    if not np.isfinite(gram).all():
        raise FloatingPointError  # the solver would let NaN through
    if (gram[-1] >= 0).all():
        return gradient
    # On unit vectors the ridge is relative: it copes with duplicates, and is as negligible at every scale.
    lengths = np.sqrt(gram.diagonal())
    lengths[lengths == 0] = 1
    cosines, ratios, eye = gram / np.outer(lengths, lengths), lengths[:-1] / lengths[-1], np.eye(len(earlier))
    dual = quadprog.solve_qp(cosines[:-1, :-1] + RIDGE * eye, -cosines[-1, :-1], eye, margin * ratios)[0]
    return (vectors.new_tensor(np.append(dual / ratios, 1)) @ vectors).to(gradient)
