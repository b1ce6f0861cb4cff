"""The contract between a strategy and the benchmark, checked by experiment on a small stream."""

import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ccrl_avalanche.common.errors import InputError, TrainingError
from ccrl_avalanche.common.state import Packer, UnsavableError
from ccrl_avalanche.common.threads import using_threads
from ccrl_avalanche.data.stream import Domain, Rows
from ccrl_avalanche.models.storage import load_with_models, save_with_models
from ccrl_avalanche.runs.assembly import Assembly
from ccrl_avalanche.runs.component import Component
from ccrl_avalanche.runs.plan import RunPlan
from ccrl_avalanche.runs.scorer import Scorer
from ccrl_avalanche.runs.settings import Settings
from ccrl_avalanche.training import stock
from ccrl_avalanche.training.checkpoint import load_training_state, training_state
from ccrl_avalanche.training.footprint import held_arrays, held_hashes, row_hashes
from ccrl_avalanche.training.loggers import CsvLogger
from ccrl_avalanche.training.metrics import own_figures
from ccrl_avalanche.training.strategy import Strategy

SMALL = {"domains": 3, "epochs": 2, "memory": 32, "batch_size": 64}
ROWS = 150
Outcome = Literal["passed", "failed", "note"]


@dataclass(frozen=True)
class Finding:
    """One rule of the contract, with its outcome and the reason for it."""

    rule: str
    outcome: Outcome
    reason: str = ""


class Note(str):
    """A reason that is worth knowing, but breaks no rule."""


def check(strategy: Any, model: Any = "vae") -> list[Finding]:
    """Do what `ccrl-bench check` does. Give text, a class, or a function from the optimiser to a new plugin."""
    with using_threads(1), tempfile.TemporaryDirectory() as scratch:
        experiments = Experiments(strategy, model, Path(scratch))
        rules = {
            "trains to the end": experiments.trains,
            "gives its figures names of their own": experiments.names_its_figures,
            "gives the same weights from the same seed": experiments.repeats,
            "never sees true latents or test rows": experiments.is_blind,
            f"stores no more than it declares (reads = {experiments.reads!r})": experiments.keeps_budget,
            "reads no other rows of earlier or later domains": experiments.reads_nothing_else,
            "restarts the model if it says so": experiments.restarts,
            "resumes bit for bit from a checkpoint": experiments.resumes,
            "changes training": experiments.has_effect,
        }
        findings = []
        for rule, test in rules.items():
            try:
                reason = test()
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                reason = f"{type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})"
            outcome: Outcome = "passed" if reason is None else "note" if isinstance(reason, Note) else "failed"
            findings.append(Finding(rule, outcome, reason or ""))
            if outcome == "failed" and test in (experiments.trains, experiments.names_its_figures, experiments.repeats):
                break  # every later rule compares runs, or scores one
        return findings


class Experiments:
    """Each rule trains again with one thing changed that must not matter. It returns None, or what is wrong."""

    def __init__(self, strategy: Any, model: Any, scratch: Path) -> None:
        self.strategy, self.model, self.scratch = strategy, model, scratch
        first = Assembly(self._plan(ROWS))
        self.reads = first.reads
        self.declares_restart = any(stock.declaration(plugin).restarts for plugin in first.plugins)
        self.budgets = [
            stock.row_budget(plugin, arguments or vars(plugin), SMALL["memory"])
            for plugin, arguments in zip(first.plugins, first.arguments["strategy"], strict=True)
            if stock.declaration(plugin).reads == "memory"
        ]
        self.rows = ROWS + sum(each + total for each, total in self.budgets)
        self.held: list[tuple[np.ndarray, int]] = []
        """After each domain of the plain run: hashes of the rows held, and the bytes."""

        self.taken_name: str | None = None

    def trains(self) -> str | None:
        def note(assembly: Assembly) -> None:
            self.held.append(_held(assembly))
            try:
                own_figures(assembly.plugins, Settings.model_fields)
            except InputError as error:
                self.taken_name = f"{error}."

        self.weights = self._train(after=note)
        return None if all(t.isfinite().all() for t in self.weights) else "Some weights are not finite."

    def repeats(self) -> str | None:
        return self._unless_same(
            self._train,
            "Two runs differ. Draw from the global generators of torch, NumPy or random, which the run seeds, "
            "and keep state on the instance, not on the class or module.",
        )

    def is_blind(self) -> str | None:
        rng = np.random.default_rng(0)

        def noise(rows: Rows) -> Rows:
            return Rows(*(rng.normal(size=array.shape) for array in vars(rows).values()))

        plan = self._plan(self.rows)
        plan.domains = [
            Domain(replace(noise(d.train), x=d.train.x), replace(noise(d.validation), x=d.validation.x), noise(d.test))
            for d in plan.domains
        ]
        assembly = Assembly(plan)
        table = CsvLogger(self.scratch / "metrics.csv")
        scorer = Scorer(assembly, table, [table])
        return self._unless_same(
            lambda: self._train(assembly, after=lambda _: scorer.score()),
            "Its weights change with the test rows or the true latents. Select and stop on the validation stream.",
        )

    def keeps_budget(self) -> str | None:
        if self.reads == "everything":
            return None
        for domains, (hashes, _) in enumerate(self.held, 1):
            allowed = sum(each * domains + total for each, total in self.budgets)
            if len(hashes) > allowed:
                return (
                    f"After domain {domains} it holds {len(hashes)} rows, and may hold {allowed}. To keep rows, set "
                    'reads = "memory" and take the budget as a constructor argument named memory; a bound that '
                    'keeps all sets reads = "everything".'
                )
        larger: list[int] = []
        self._train(Assembly(self._plan(2 * self.rows)), after=lambda assembly: larger.append(_held(assembly)[1]))
        # A strategy may choose a larger model from more rows, but not by as much as a copy of them would take.
        if larger[-1] - self.held[-1][1] >= 4 * self.rows * SMALL["domains"] * 2:
            return (
                f"It holds {self.held[-1][1]:,} bytes, but {larger[-1]:,} when domains have twice the rows: "
                "it keeps something of every row, perhaps in another form."
            )
        return None

    def reads_nothing_else(self) -> str | None:
        assembly = Assembly(self._plan(self.rows))
        streams = assembly.benchmark.train_stream, assembly.benchmark.valid_stream
        arrays = [[e.rows[0].numpy() for e in s] for s in streams] + [[e.exact_rows for e in s] for s in streams]
        originals = [[x.copy() for x in stream] for stream in arrays]

        def hide(_: Assembly) -> None:
            now = assembly.learned
            for stream, sources in zip(arrays, originals, strict=True):
                for domain, (x, source) in enumerate(zip(stream, sources, strict=True)):
                    x[:] = source
                    if domain > now:
                        x[:] = np.nan
                    elif domain < now and self.reads != "everything":
                        x[~np.isin(row_hashes(x), self.held[now - 1][0])] = np.nan

        hide(assembly)
        return self._unless_same(
            lambda: self._train(assembly, after=hide),
            "Its weights change when we erase the rows that it may not read. It reaches other domains through "
            "their stream, or through a reference kept outside its own attributes.",
        )

    def restarts(self) -> str | None:
        @torch.no_grad()
        def disturb(assembly: Assembly) -> None:
            if assembly.learned == 1:
                for parameter in assembly.template.model.parameters():
                    parameter.mul_(0.9).add_(0.01)

        if not self.declares_restart:
            return None
        reason = "It declares restarts = True, but its final weights depend on those after the first domain."
        return self._unless_same(lambda: self._train(after=disturb), reason)

    def resumes(self) -> str | None:
        assembly, path = Assembly(self._plan(self.rows)), self.scratch / "checkpoint"
        while assembly.learned < SMALL["domains"] - 1:
            assembly.learn_next()
            try:
                save_with_models(path, training_state(assembly.template, assembly.plugins))
            except UnsavableError as error:
                return Note(f"An interrupted run will start again, because {error}.")
            assembly = Assembly(assembly.plan)
            load_training_state(assembly.template, assembly.plugins, load_with_models(path, assembly.template.model))
        reason = (
            "A resumed run differs. Keep all state in the plugin's attributes, not on the template or in a closure."
        )
        return self._unless_same(lambda: self._train(assembly), reason)

    def names_its_figures(self) -> str | None:
        return self.taken_name

    def has_effect(self) -> str | None:
        naive = self._train(Assembly(self._plan(self.rows, Strategy)))
        return Note("On this small stream it trains exactly as naive does.") if _same(naive, self.weights) else None

    def _plan(self, rows: int, strategy: Any = None) -> RunPlan:
        start = "sprites[pixels=16," if Component("model", self.model).reads("image_shape") else "mixed_gauss["
        return RunPlan(strategy or self.strategy, f"{start}rows={rows},test_rows=32]", self.model, like=None, **SMALL)

    def _train(self, assembly: Assembly | None = None, after: Callable[[Assembly], Any] | None = None) -> list[Tensor]:
        assembly = assembly or Assembly(self._plan(self.rows))
        while assembly.learned < SMALL["domains"]:
            assembly.learn_next()
            if after is not None:
                after(assembly)
        packer = Packer()  # it also finds the arrays of what a model has adopted from the learner
        for value in assembly.template.model.state_dict().values():
            with suppress(UnsavableError):
                packer.pack(value)
        return list(packer.tensors.values())

    def _unless_same(self, train: Callable[[], list[Tensor]], reason: str) -> str | None:
        try:
            return None if _same(train(), self.weights) else reason
        except TrainingError:  # an erased row reached the loss
            return reason


def _same(these: list[Tensor], those: list[Tensor]) -> bool:
    return len(these) == len(those) and all(map(torch.equal, these, those))


def _held(assembly: Assembly) -> tuple[np.ndarray, int]:
    arrays = list(held_arrays(assembly.plugins, assembly.template))
    rows = np.concatenate([part.x for domain in assembly.plan.domains for part in (domain.train, domain.validation)])
    return held_hashes(arrays, row_hashes(rows), rows.shape[1]), sum(array.nbytes for array in arrays)
