"""Fits a `Flow` to the rows of all of its domains at once."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from ccrl_avalanche.errors import TrainingError
from ccrl_avalanche.fitting.readout import align, select
from ccrl_avalanche.fitting.sample import MOST_SUMMARISED, Sample, Split, Whitening, thinned
from ccrl_avalanche.fitting.search import Search
from ccrl_avalanche.fitting.solution import Fit, Solution
from ccrl_avalanche.models.flow.model import Flow
from ccrl_avalanche.models.flow.prior import SHAPE_SIZE


@torch.no_grad()
def refit(model: Flow, domains: Sequence[Split], *, warm: bool, effort: float = 1.0, brief: bool = False) -> float:
    """Replace the model's map and priors, and return its negative log-likelihood of a held-out row.

    With `warm`, the present map is one of the starts, and each latent keeps its position and sign. Otherwise
    every form is searched, unless `brief` says that later, warm fits will see to that.
    One number is drawn from the global generator, and seeds the rest.
    """
    generator = torch.Generator().manual_seed(int(torch.randint(2**62, ())))
    sample = Sample(domains, model.latents, generator)
    changing = None if model.infers_changing else model.changing
    search = Search(sample, model.latents, changing, model.layers, model.depth, effort, model.changing if warm else 0)
    if warm:
        solution = search.onward(Fit(model.form, _weights(model, sample.whitening)))
    else:
        solution = search.first() if brief else search.afresh()
    if not math.isfinite(solution.loss):
        raise TrainingError("every start of the flow diverged")

    parts = [thinned(domain.fit, MOST_SUMMARISED) for domain in domains]
    x = torch.cat(parts)
    domain = torch.repeat_interleave(torch.tensor([len(part) for part in parts], device=x.device))
    before = model.encode(x).tensor_split([model.changing], 1) if warm else None
    _adopt(model, solution, sample.whitening)
    outputs = model.transform(x)[0]
    groups = select(outputs, x, model.changes, model.latents).tensor_split([model.changing])
    if before is not None:
        groups = tuple(align(outputs @ rows.T, old, domain) @ rows for rows, old in zip(groups, before, strict=True))
    readout = torch.cat(groups)
    model.readout.copy_(readout / (outputs @ readout.T).std(0).clamp(min=1e-12)[:, None])
    model.offset.copy_(-model.readout @ outputs.mean(0))
    return solution.loss - torch.linalg.slogdet(model.whitener).logabsdet.item()


def _weights(model: Flow, whitening: Whitening) -> Tensor:
    """The model's map as a start for rows under another whitening. It is the same map if it spans all columns."""
    width = model.stack.width
    blocks = model.stack.split(model.stack.weights[None].clone())
    first = blocks["matrix"][0, 0].double() @ model.whitener[:width]
    blocks["bias"][0, 0] += first @ (whitening.centre - model.centre)
    blocks["matrix"][0, 0] = torch.linalg.solve(whitening.matrix, first, left=False)[:, :width]
    return torch.cat([model.stack.join(blocks)[0], model.shape[:, :width].flatten()])


def _adopt(model: Flow, solution: Solution, whitening: Whitening) -> None:
    model.reform(solution.form)
    passed = (0, model.observations - solution.form.width)
    layers, shape = solution.weights.tensor_split([len(model.stack.weights)])
    model.stack.weights.copy_(layers)
    model.shape.copy_(pad(shape.view(SHAPE_SIZE, -1), passed))
    model.centre.copy_(whitening.centre)
    model.whitener.copy_(whitening.matrix)
    model.changes.copy_(pad(solution.changes, passed))
    model.changing = int(solution.changes.sum())
    priors = pad(torch.stack([solution.location, solution.scale.log()], 1), passed)
    model.common.copy_(priors[0])
    model.grow(len(priors))
    for own, prior in zip(model.domains, priors, strict=True):
        own.copy_(prior)
