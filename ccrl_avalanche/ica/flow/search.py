"""Chooses the flow's kind of layer, depth and width by held-out likelihood.

Descent alone often ends in a poor optimum. So several starts train as one batch, the best becomes the parent of the
next batch, and other forms challenge it. `schedule.py` says which, and when. The search ends as soon as a flow's
outputs are independent.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ccrl_avalanche.ica.dependence import dependence, whitened
from ccrl_avalanche.ica.flow import schedule
from ccrl_avalanche.ica.flow.descent import descend, is_large
from ccrl_avalanche.ica.flow.forms import KINDS, Form, blank, build
from ccrl_avalanche.ica.flow.joint import JointObjective
from ccrl_avalanche.ica.flow.objective import Objective
from ccrl_avalanche.ica.flow.prior import SHAPE_SIZE
from ccrl_avalanche.ica.flow.sample import Sample
from ccrl_avalanche.ica.flow.selection import Candidate, Solution, best_of, evaluate
from ccrl_avalanche.ica.settings import SEARCH, SELECTION


@dataclass(frozen=True)
class Search:
    """`changing=None` infers their number, which was `counted` before. `effort` scales the number of steps."""

    sample: Sample
    latents: int
    changing: int | None
    kinds: Sequence[str]
    depth: int | Literal["auto"] = "auto"
    effort: float = 1.0
    counted: int = 0
    joint: bool = False
    """Whether the outputs may depend on each other."""

    def afresh(self, linear: Tensor | None, thorough: bool) -> Solution:
        """Try the families, as deep as helps. Some of the simplest starts begin at this linear unmixing.

        A domain or two identify nothing, and others will follow. They get one batch, unless the search is `thorough`.
        """
        families = self._families()
        first = families[0]
        parent = self._straight(first, linear) if linear is not None and first.width == len(linear) else None
        leaders = [self._best(self.batch(first, parent))]
        if self.sample.domains < SEARCH.fewest_domains and not thorough:
            return leaders[0]
        if not self._explains(leaders[0]):
            leaders += [self._best(self.batch(form)) for form in families[1:]]
        best = self._race(leaders)
        if self._explains(best) and self._explains(best := self._best([best, self._polished(best)])):
            return best
        return self._best([self.evolve(best), best])

    def onward(self, previous: Candidate, known: int) -> Solution:
        """Polish the solution for the first `known` domains. If that leaves something unexplained, challenge it."""
        best = self._polished(previous)
        laps, challengers = schedule.challengers(self.sample.domains, len(best.weights))
        is_settled = self.sample.domains > SEARCH.settled_domains and not challengers
        if (is_settled and not self._misfits(best, self.sample.fit[known:])) or self._explains(best):
            return best
        if self._explains(best := self.evolve(best)):
            return best
        others = [form for form in self._families() if form._replace(depth=best.form.depth) != best.form]
        for challenger in challengers:
            if challenger == "other family" and others:
                return self._race([best, self._best(self.batch(others[(laps + 1) % len(others)]))], resting=best)
            if challenger == "shallower" and (form := self._shallower(best.form)):
                return self._best([best, *self.batch(form, best)])
            if challenger == "deeper" and (form := self._deeper(best.form)):
                # One step only for a large flow: it gains from more training alone, which would pass for depth.
                large = is_large(len(best.weights))
                return self._best([best, *self.batch(form, best)]) if large else self._race([best])
        return best

    def evolve(self, parent: Candidate) -> Solution:
        """Batches of the parent's form, each from the winner of the last, while they find better optima."""
        for _ in range(SEARCH.most_generations):
            solutions = self.batch(parent.form, parent)
            parent = best = self._best(solutions)
            if not solutions[0].cost - best.cost > SEARCH.progress * self.latents:
                break
        return best

    def batch(self, form: Form, parent: Candidate | None = None, alone: bool = False) -> list[Solution]:
        """Train several starts together. Some descend from `parent`, which may differ from `form` in depth.

        The first of those always runs to the end. With `alone`, the parent is only polished, in fewer steps.
        """
        sample = self.sample
        objective = (JointObjective if self.joint else Objective)(build(form, sample.generator), sample, self.changing)
        size = sum(objective.sizes)
        starts = (schedule.POLISHED,) if alone else schedule.starts(size, has_parent=parent is not None)
        fresh = objective.stack.fresh(len(starts), sample.generator).to(sample.device)
        weights = torch.nn.functional.pad(fresh, (0, objective.sizes[1]))
        for row, start in zip(weights, starts, strict=True):
            if parent is not None and start.renewed < 1:
                row.copy_(self._child(parent, form.depth, start.renewed))
        rate, regularisation = weights.new_tensor([(start.rate, start.regularisation) for start in starts]).T
        # A large flow's steps achieve less. One wider than its latents must also straighten thin directions of noise.
        slowness = 2 if is_large(size) else form.width / self.latents
        usual = SEARCH.fewest_steps if alone else max(SEARCH.fewest_steps, SEARCH.steps_a_layer * form.depth)

        def judged(weights: Tensor) -> list[Solution]:
            if isinstance(objective, JointObjective):
                return objective.evaluate(form, weights)
            return evaluate(objective, form, weights, self.latents, self.counted)

        def survivors(weights: Tensor) -> list[int]:
            costs = [one.cost for one in judged(weights)]
            rivals = sorted(range(0 if parent is None else 1, len(costs)), key=costs.__getitem__)
            return ([] if parent is None else [0]) + rivals[: math.ceil(SEARCH.surviving * len(rivals))]

        steps = math.ceil(self.effort * usual * slowness * objective.stack.patience)
        with torch.inference_mode() if weights.is_cpu else torch.no_grad():  # which shortens a CPU's small operations
            trained = descend(objective, weights, rate, regularisation, steps, survivors)
        return judged(trained)

    def _polished(self, parent: Candidate) -> Solution:
        return self.batch(parent.form, parent, alone=True)[0]

    def _explains(self, solution: Solution) -> bool:
        """Whether its outputs are so nearly independent that no other flow could do much better."""
        excess, error = self._dependence(solution, self.sample.fit)
        return bool(np.all(excess + SEARCH.doubt * error < SEARCH.least_unexplained))

    def _misfits(self, solution: Solution, domains: list[Tensor]) -> bool:
        found = (self._dependence(solution, [rows]) for rows in domains)
        return any(np.any(excess - SELECTION.dependence_errors * error > SEARCH.misfit) for excess, error in found)

    def _dependence(self, solution: Solution, domains: list[Tensor]) -> tuple[np.ndarray, np.ndarray]:
        """Of each changing output on the others, with its standard error. Where none changes, of every output."""
        stack, width = blank(solution.form), solution.form.width
        runs = (stack.forward_with(solution.weights[: sum(stack.sizes)], rows[:width].T) for rows in domains)
        outputs = [z.nan_to_num(0, 0, 0).cpu().numpy() for z, _ in runs]
        rows = np.outer([len(z) / self.sample.slowness for z in outputs], np.ones(width))
        excess, error = dependence(list(map(whitened, outputs)) if self.joint else outputs, rows).of_each()
        judged = (solution.changes | ~solution.changes.any()).cpu().numpy()
        return excess[judged] + (0 if math.isfinite(solution.loss) else math.inf), error[judged]

    def _straight(self, form: Form, matrix: Tensor) -> Candidate:
        """A flow that is this linear map: its last matrix undoes the rotations of the others."""
        stack = build(form, self.sample.generator)
        blocks = stack.split(stack.weights.detach()[None])
        blocks["matrix"][0, -1] = (
            matrix @ torch.linalg.multi_dot([*blocks["matrix"][0, :-1].flip(0), torch.eye(form.width)]).T
        )
        weights = torch.nn.functional.pad(stack.join(blocks)[0], (0, SHAPE_SIZE * form.width))
        return Candidate(form, weights.to(self.sample.device))

    def _child(self, parent: Candidate, depth: int, renewed: float) -> Tensor:
        """Keep the parent's most curved layers, and put straight ones at random places among them.

        Descent cannot reorder layers, and a deep flow's poor optima have the right kinks in the wrong order.
        """
        generator = self.sample.generator
        stack = build(parent.form, generator)
        layers, shape = parent.weights.tensor_split([sum(stack.sizes)])
        curvature = stack.curvature(stack.split(layers[None]))[0].cpu().log()
        curvature += SEARCH.jitter * torch.randn(stack.depth, generator=generator)
        kept = round(min(depth, stack.depth) * (1 - renewed))
        plan: list[int | None] = [*curvature.topk(kept).indices.sort().values.tolist()]
        while len(plan) < depth:
            plan.insert(int(torch.randint(len(plan) + 1, (), generator=generator)), None)
        return torch.cat([stack.rebuilt(layers, plan, generator), shape])

    def _race(self, leaders: list[Solution], resting: Solution | None = None) -> Solution:
        """Deepen each family's leader, the shallowest first, for as long as that wins and the family keeps up.

        It keeps up if it is the best of all, can go deeper than that one, or is near the best that any had at its
        depth.
        """
        seen, running = list(leaders), [one for one in leaders if one is not resting]
        while running and not self._explains(best := self._best(leaders)):
            one = running.pop(min(range(len(running)), key=lambda i: (running[i].form.depth, running[i].cost)))
            pace = min(other.cost for other in seen if other.form.depth <= one.form.depth)
            can_outgrow = self._depths(one.form.kind)[-1] > self._depths(best.form.kind)[-1]
            keeps_up = one is best or can_outgrow or one.cost < pace + SEARCH.near * self.latents
            if keeps_up and (form := self._deeper(one.form)):
                winner = self._best([one, *self.batch(form, one)])
                leaders = [winner if other is one else other for other in leaders]
                seen.append(winner)
                running += [] if winner is one else [winner]
        return self._best(leaders)

    def _deeper(self, form: Form) -> Form | None:
        depths = [depth for depth in self._depths(form.kind) if depth > form.depth]
        fits = depths and (depths[0] + 1) * form.width**2 <= SEARCH.most_matrix_weights
        return form._replace(depth=depths[0]) if fits else None

    def _shallower(self, form: Form) -> Form | None:
        depths = [depth for depth in self._depths(form.kind) if depth < form.depth]
        return form._replace(depth=depths[-1]) if depths else None

    def _depths(self, kind: str) -> tuple[int, ...]:
        return KINDS[kind].depths if self.depth == "auto" else (self.depth,)

    def _families(self) -> list[Form]:
        """The shallowest form of each kind and width."""
        widths = sorted({self.latents, min(self.sample.columns, SEARCH.widest * self.latents)}, reverse=True)
        return [
            Form(kind, self._depths(kind)[0], w) for kind in self.kinds for w in widths if w >= KINDS[kind].narrowest
        ]

    def _best(self, solutions: list[Solution]) -> Solution:
        return best_of(solutions, self.latents)
