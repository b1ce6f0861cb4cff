"""Chooses the layers, their depth and their width by held-out likelihood."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ccrl_avalanche.fitting.descent import MOST_DENSE_WEIGHTS, descend
from ccrl_avalanche.fitting.objective import Objective
from ccrl_avalanche.fitting.sample import Sample
from ccrl_avalanche.fitting.solution import Fit, Solution, judge
from ccrl_avalanche.models.flow.layers import Form, Kind, build

DEPTHS: dict[Kind, tuple[int, ...]] = {"hinge": (2, 4, 8, 12), "coupling": (2, 4)}
# Real structure can lie beyond the leading components, but each further one costs weights: this many a latent.
WIDEST = 4
# The search deepens no flow past this many weights in its matrices, which bounds a fit's time on a wide table.
MOST_MATRIX_WEIGHTS = 25_000
# Nats a row and latent that twice the depth must gain. Without it, chance alone would deepen the flow.
DEPTH_COST = 0.01
# While a batch beats its polished parent by this many nats a row and latent, the winner parents another.
PROGRESS, MOST_GENERATIONS = 0.02, 3
# One domain or two say little about the layers, and a form chosen on them would be slow to dislodge.
FEWEST_DOMAINS_TO_SEARCH = 3


@dataclass(frozen=True)
class Start:
    """`renewed` is the share of the parent's layers that give way to new ones: 1 is a fresh start."""

    renewed: float
    rate: float
    stiffness: float


FRESH, LOOSE = Start(1, 0.7, 1.0), Start(1, 0.7, 0.1)
POLISHED, HEATED, MUTATED = Start(0, 0.3, 0.02), Start(0, 0.7, 0.3), Start(0.4, 0.8, 1.0)
# A batch of n starts is the first n of these.
WITH_PARENT = (POLISHED, FRESH, MUTATED, MUTATED, LOOSE, HEATED, FRESH, FRESH)
WITHOUT_PARENT = (FRESH, LOOSE) * 4


@dataclass(frozen=True)
class Search:
    """`changing=None` infers their number, which was `counted` before. `effort` scales the number of steps."""

    sample: Sample
    latents: int
    changing: int | None
    layers: Kind | Literal["auto"] = "auto"
    depth: int | Literal["auto"] = "auto"
    effort: float = 1.0
    counted: int = 0

    def afresh(self) -> Solution:
        """Try every kind and width of layer, each as deep as helps."""
        return self.evolve(self._best([self._deepen(self.batch(form)) for form in self._families()]))

    def first(self) -> Solution:
        """A quick fit, for a first domain that others will follow."""
        return self._best(self.batch(self._families()[0]))

    def onward(self, previous: Fit) -> Solution:
        """Refit the previous solution beside fresh starts. Then one other form, in turn, challenges it."""
        best, domains = self.evolve(previous), self.sample.domains
        # A large flow is slow to fit, so it is challenged only when the domains have doubled.
        large = len(best.weights) > MOST_DENSE_WEIGHTS
        if domains < FEWEST_DOMAINS_TO_SEARCH or (large and domains.bit_count() > 1):
            return best
        turn = domains.bit_length() if large else domains
        rivals = [form for form in self._families() if form._replace(depth=best.form.depth) != best.form]
        if turn % 3 == 1 and rivals:
            return self._best([best, self._deepen(self.batch(rivals[turn // 3 % len(rivals)]))])
        shallower, deeper = self._neighbours(best.form)
        if shallower and (turn % 3 == 2 or not deeper):
            return self._best([best, *self.batch(shallower[0], best)])
        if deeper and large:  # one step: a large flow gains from more training alone, which would pass for depth
            return self._best([best, *self.batch(deeper[0], best)])
        return self._deepen([best])

    def evolve(self, parent: Fit) -> Solution:
        """Batches of the parent's form, each from the winner of the last."""
        for _ in range(MOST_GENERATIONS):
            solutions = self.batch(parent.form, parent)
            parent = best = self._best(solutions)
            if not solutions[0].cost - best.cost > PROGRESS * self.latents:
                break
        return best

    def batch(self, form: Form, parent: Fit | None = None) -> list[Solution]:
        """Train several starts together. Some descend from `parent`, which may differ from `form` in depth."""
        sample = self.sample
        objective = Objective(build(form, sample.generator), sample, self.changing)
        size = sum(objective.sizes)
        large = size > MOST_DENSE_WEIGHTS
        count = 2 if large else 8 if size <= 200 else 5 if size <= 500 else 3
        starts = (WITHOUT_PARENT if parent is None else (HEATED, FRESH) if large else WITH_PARENT)[:count]
        fresh = objective.stack.fresh(count, sample.generator).to(sample.device)
        weights = torch.nn.functional.pad(fresh, (0, objective.sizes[1]))
        for row, start in zip(weights, starts, strict=True):
            if parent is not None and start.renewed < 1:
                row.copy_(self._child(parent, form.depth, start.renewed))
        rate, stiffness = weights.new_tensor([(start.rate, start.stiffness) for start in starts]).T
        # A large flow's steps achieve less. One wider than its latents must also unbend the thin directions of noise.
        slowness = 2 if large else form.width / self.latents
        steps = math.ceil(self.effort * max(250, 60 * form.depth) * slowness)
        return judge(objective, form, descend(objective, weights, rate, stiffness, steps), self.latents, self.counted)

    def _child(self, parent: Fit, depth: int, renewed: float) -> Tensor:
        """Keep the parent's most bent layers, and put straight ones at random places among them.

        Descent cannot reorder layers, and a deep flow's poor optima have the right kinks in the wrong order.
        """
        generator = self.sample.generator
        stack = build(parent.form, generator)
        layers, shape = parent.weights.tensor_split([sum(stack.sizes)])
        merit = stack.curvature(stack.split(layers[None]))[0].cpu().log()
        merit += 0.3 * torch.randn(stack.depth, generator=generator)
        kept = round(min(depth, stack.depth) * (1 - renewed))
        plan: list[int | None] = [*merit.topk(kept).indices.sort().values.tolist()]
        while len(plan) < depth:
            plan.insert(int(torch.randint(len(plan) + 1, (), generator=generator)), None)
        return torch.cat([stack.rebuilt(layers, plan, generator), shape])

    def _deepen(self, solutions: list[Solution]) -> Solution:
        best = self._best(solutions)
        for form in self._neighbours(best.form)[1]:
            deeper = self.batch(form, best)
            if self._best([best, *deeper]) is not best:
                return self._deepen(deeper)
        return best

    def _neighbours(self, form: Form) -> tuple[list[Form], list[Form]]:
        """The next shallower form and the next deeper one, where they exist."""
        ladder = [form._replace(depth=depth) for depth in DEPTHS[form.kind]] if self.depth == "auto" else []
        deeper = [one for one in ladder if one > form and (one.depth + 1) * one.width**2 <= MOST_MATRIX_WEIGHTS]
        return [one for one in ladder if one < form][-1:], deeper[:1]

    def _families(self) -> list[Form]:
        """The shallowest form of each kind and width."""
        kinds = list(DEPTHS) if self.layers == "auto" else [self.layers]
        widths = sorted({self.latents, min(self.sample.columns, WIDEST * self.latents)}, reverse=True)
        return [
            Form(kind, DEPTHS[kind][0] if self.depth == "auto" else self.depth, width)
            for kind in kinds
            for width in widths
            if kind == "hinge" or width > 1
        ]

    def _best(self, solutions: list[Solution]) -> Solution:
        return min(solutions, key=lambda one: one.cost + DEPTH_COST * self.latents * math.log2(one.form.depth))
