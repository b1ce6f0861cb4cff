"""The contract between a strategy and the benchmark, checked by experiment on a small stream."""

import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ccrl_avalanche.data.stream import Domain, Rows
from ccrl_avalanche.errors import TrainingError
from ccrl_avalanche.evaluation.footprint import held_arrays, held_hashes, row_hashes
from ccrl_avalanche.evaluation.loggers import CsvLogger
from ccrl_avalanche.evaluation.scorer import Scorer
from ccrl_avalanche.experiments.job import Job
from ccrl_avalanche.experiments.learner import Learner
from ccrl_avalanche.training import stock
from ccrl_avalanche.training.checkpoint import load_state, load_training_state, save_state, training_state
from ccrl_avalanche.training.state import UnsavableError
from ccrl_avalanche.training.threads import using_threads

SMALL = {"domains": 3, "epochs": 2, "memory": 32, "batch_size": 64}
ROWS = 150
Outcome = Literal["passed", "failed", "note"]


@dataclass(frozen=True)
class Finding:
    rule: str
    outcome: Outcome
    reason: str = ""


class Note(str):
    """A reason that is worth knowing, but breaks no rule."""


def check(strategy: Any, model: Any = "vae") -> list[Finding]:
    """Do what `ccrl-bench check` does. Give text, a class, or a function from the optimiser to a new plugin."""
    with using_threads(1), tempfile.TemporaryDirectory() as scratch:
        trial = Trial(strategy, model, Path(scratch))
        rules = {
            "trains to the end": trial.trains,
            "gives the same weights from the same seed": trial.repeats,
            "never sees true latents or test rows": trial.is_blind,
            f"stores no more than it declares (reads = {trial.reads!r})": trial.keeps_budget,
            "reads no other rows of earlier or later domains": trial.reads_nothing_else,
            "restarts the model if it says so": trial.restarts,
            "resumes bit for bit from a checkpoint": trial.resumes,
            "changes training": trial.has_effect,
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
            if outcome == "failed" and test in (trial.trains, trial.repeats):
                break  # every later rule compares runs
        return findings


class Trial:
    """Each rule trains again with one thing changed that must not matter. It returns None, or what is wrong."""

    def __init__(self, strategy: Any, model: Any, scratch: Path) -> None:
        self.strategy, self.model, self.scratch = strategy, model, scratch
        first = Learner(self._job(ROWS))
        self.reads = first.reads
        self.declares_restart = any(stock.declaration(plugin).restarts for plugin in first.plugins)
        self.budgets = [
            _budget(arguments or vars(plugin))
            for plugin, arguments in zip(first.plugins, first.arguments["strategy"], strict=True)
            if stock.declaration(plugin).reads == "memory"
        ]
        self.rows = ROWS + sum(each + total for each, total in self.budgets)
        self.held: list[tuple[np.ndarray, int]] = []
        """After each domain of the plain run: hashes of the rows held, and the bytes."""

    def trains(self) -> str | None:
        self.weights = self._train(after=lambda learner: self.held.append(_held(learner)))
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

        job = self._job(self.rows)
        job.domains = [
            Domain(replace(noise(d.train), x=d.train.x), replace(noise(d.validation), x=d.validation.x), noise(d.test))
            for d in job.domains
        ]
        learner = Learner(job)
        table = CsvLogger(self.scratch / "metrics.csv")
        scorer = Scorer(learner, table, [table])
        return self._unless_same(
            lambda: self._train(learner, after=lambda _: scorer.score()),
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
        self._train(Learner(self._job(2 * self.rows)), after=lambda learner: larger.append(_held(learner)[1]))
        # A learner may choose a larger model from more rows, but not by as much as a copy of them would take.
        if larger[-1] - self.held[-1][1] >= 4 * self.rows * SMALL["domains"] * 2:
            return (
                f"It holds {self.held[-1][1]:,} bytes, but {larger[-1]:,} when domains have twice the rows: "
                "it keeps something of every row, perhaps in another form."
            )
        return None

    def reads_nothing_else(self) -> str | None:
        learner = Learner(self._job(self.rows))
        tensors = [[e.rows[0] for e in s] for s in (learner.benchmark.train_stream, learner.benchmark.valid_stream)]
        originals = [[x.clone() for x in stream] for stream in tensors]

        def hide(_: Learner) -> None:
            now = learner.learned
            for stream, sources in zip(tensors, originals, strict=True):
                for domain, (x, source) in enumerate(zip(stream, sources, strict=True)):
                    x.copy_(source)
                    if domain > now:
                        x.fill_(torch.nan)
                    elif domain < now and self.reads != "everything":
                        x[~np.isin(row_hashes(x.numpy()), self.held[now - 1][0])] = torch.nan

        hide(learner)
        return self._unless_same(
            lambda: self._train(learner, after=hide),
            "Its weights change when we erase the rows that it may not read. It reaches other domains through "
            "their stream, or through a reference kept outside its own attributes.",
        )

    def restarts(self) -> str | None:
        @torch.no_grad()
        def disturb(learner: Learner) -> None:
            if learner.learned == 1:
                for parameter in learner.trainer.model.parameters():
                    parameter.mul_(0.9).add_(0.01)

        if not self.declares_restart:
            return None
        reason = "It declares restarts = True, but its final weights depend on those after the first domain."
        return self._unless_same(lambda: self._train(after=disturb), reason)

    def resumes(self) -> str | None:
        learner, path = Learner(self._job(self.rows)), self.scratch / "checkpoint"
        while learner.learned < SMALL["domains"] - 1:
            learner.learn_next()
            try:
                save_state(path, training_state(learner.trainer, learner.plugins))
            except UnsavableError as error:
                return Note(f"An interrupted run will start again, because {error}.")
            learner = Learner(learner.job)
            load_training_state(learner.trainer, learner.plugins, load_state(path, learner.trainer.model))
        reason = (
            "A resumed run differs. Keep all state in the plugin's attributes, not on the template or in a closure."
        )
        return self._unless_same(lambda: self._train(learner), reason)

    def has_effect(self) -> str | None:
        naive = self._train(Learner(self._job(self.rows, "naive")))
        return Note("On this small stream it trains exactly as naive does.") if _same(naive, self.weights) else None

    def _job(self, rows: int, strategy: str | None = None) -> Job:
        return Job(strategy or self.strategy, f"mixed_gauss[rows={rows},test_rows=32]", self.model, like=None, **SMALL)

    def _train(self, learner: Learner | None = None, after: Callable[[Learner], Any] | None = None) -> list[Tensor]:
        learner = learner or Learner(self._job(self.rows))
        while learner.learned < SMALL["domains"]:
            learner.learn_next()
            if after is not None:
                after(learner)
        return [value for value in learner.trainer.model.state_dict().values() if isinstance(value, Tensor)]

    def _unless_same(self, train: Callable[[], list[Tensor]], reason: str) -> str | None:
        try:
            return None if _same(train(), self.weights) else reason
        except TrainingError:  # an erased row reached the loss
            return reason


def _same(these: list[Tensor], those: list[Tensor]) -> bool:
    return len(these) == len(those) and all(map(torch.equal, these, those))


def _held(learner: Learner) -> tuple[np.ndarray, int]:
    arrays = list(held_arrays(learner.plugins, learner.trainer))
    rows = np.concatenate([part.x for domain in learner.job.domains for part in (domain.train, domain.validation)])
    return held_hashes(arrays, row_hashes(rows), rows.shape[1]), sum(array.nbytes for array in arrays)


def _budget(arguments: dict[str, Any]) -> tuple[int, int]:
    """Rows for each domain, and rows in all, under our names for them and the stock plugins'."""
    if "mem_size" in arguments:
        return 0, arguments["mem_size"]
    rows = arguments.get("patterns_per_experience", arguments.get("memory"))
    rows = rows if isinstance(rows, int) else SMALL["memory"]
    return (0, rows) if arguments.get("budget") == "total" else (rows, 0)
