"""The flow with refitting, as a scikit-learn transformer."""

import copy
import logging
from dataclasses import replace
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy.special import logsumexp
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from ccrl_avalanche.data.stream import FEWEST_ROWS
from ccrl_avalanche.data.tables import MOST_COLUMNS, MOST_DOMAINS
from ccrl_avalanche.errors import InputError
from ccrl_avalanche.factors import storage
from ccrl_avalanche.factors.basis import Basis, count_latents
from ccrl_avalanche.factors.domains import arrivals, joined, remembered, row_labels
from ccrl_avalanche.factors.encoder import Encoder
from ccrl_avalanche.factors.summary import summarise
from ccrl_avalanche.fitting.sample import MOST_SUMMARISED, Split, thinned
from ccrl_avalanche.models.flow.model import Flow
from ccrl_avalanche.training.seeding import seeded
from ccrl_avalanche.training.threads import using_threads

log = logging.getLogger(__name__)

MOST_LATENTS = 64


class ContinualICA(TransformerMixin, BaseEstimator):
    """Finds independent latents whose distribution changes between domains, from domains that arrive over time.

    Parameters
    ----------
    n_changing : int or "auto"
        How many latents change.
    n_latents : int or "auto"
        How many there are in all.
    memory : int
        Rows kept of each domain, for `partial_fit`. They are raw data, and a pickle of the estimator holds them.
    effort : float
        Scales the number of steps in a fit.
    random_state : int, RandomState or None

    Attributes
    ----------
    n_changing_, n_latents_ : int
    domains_ : dict
        The number of rows seen of each domain, by its label as text.
    summary_ : dict
        The identifiability stage, and each latent's distributions and drivers.
    """

    basis_: Basis
    encoder_: Encoder
    n_latents_: int
    domains_: dict[str, int]
    memory_: dict[str, Split] | None
    sources_: dict[str, Any]

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_changing": [Interval(Integral, 0, MOST_LATENTS, closed="both"), StrOptions({"auto"})],
        "n_latents": [Interval(Integral, 1, MOST_LATENTS, closed="both"), StrOptions({"auto"})],
        "memory": [Interval(Integral, FEWEST_ROWS, None, closed="left")],
        "effort": [Interval(Real, 0, 100, closed="right")],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_changing: int | str = "auto",
        *,
        n_latents: int | str = "auto",
        memory: int = 256,
        effort: float = 1.0,
        random_state: Any = None,
    ) -> None:
        self.n_changing, self.n_latents, self.memory = n_changing, n_latents, memory
        self.effort, self.random_state = effort, random_state

    def fit(self, X: ArrayLike, y: Any = None, domain: Any = None) -> Self:
        """Forget everything, and train once on all of X. `domain` is a label for each row, or one for all."""
        return self._learn(X, domain, afresh=True)

    def partial_fit(self, X: ArrayLike, y: Any = None, domain: Any = None) -> Self:
        """Refit on X and the memory. Rows of a known domain join it. With no `domain`, X is a new one."""
        return self._learn(X, domain, afresh=not hasattr(self, "encoder_"))

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The latents of rows from any domain, seen or not: the changing ones, then the invariant."""
        rows = self._standard_rows(X)
        return self.encoder_.encode(rows)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Rows with these latents. With fewer latents than columns, what they leave out takes its usual value."""
        check_is_fitted(self)
        latents = check_array(X, dtype=np.float64)
        if latents.shape[1] != self.n_latents_:
            raise InputError(f"X has {latents.shape[1]} columns, but there are {self.n_latents_} latents")
        return self.basis_.invert(self.encoder_.decode(latents))

    def score(self, X: ArrayLike, y: Any = None, domain: Any = None) -> float:
        """The mean log-likelihood of a row: in its known `domain`, or else under an even mixture of them all."""
        rows = self._standard_rows(X)
        by_domain = self.encoder_.log_densities(rows) + self.basis_.log_det()
        if domain is None:
            return float(logsumexp(by_domain, 1).mean() - np.log(len(self.domains_)))
        index = pd.Index(self.domains_).get_indexer(labels := row_labels(domain, len(by_domain), self.domains_))
        if (index < 0).any():
            raise InputError(f"the domain {labels[index.argmin()]} has not been seen, so it has no density")
        return float(by_domain[np.arange(len(index)), index].mean())

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        _check_feature_names_in(self, input_features, generate_names=False)
        counts = {"changing": self.n_changing_, "invariant": self.n_latents_ - self.n_changing_}
        return np.array([f"{kind}_{i + 1}" for kind, count in counts.items() for i in range(count)], dtype=object)

    def save(self, folder: str | PathLike[str], *, memory: bool = True, overwrite: bool = False) -> None:
        """Write a model folder. Without `memory` it holds no rows, and can transform but not be updated."""
        check_is_fitted(self)
        with storage.claimed(Path(folder), overwrite):
            storage.write(self, Path(folder), memory)

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        """Open a folder that `save` or `ccrl-bench fit` wrote. No code is run from it."""
        return storage.read(cls, Path(folder))

    def new_flow(self) -> Flow:
        """An untrained flow of the fitted one's shape."""
        return Flow(
            len(self.basis_.kept), self.n_latents_, "auto" if self.n_changing == "auto" else int(self.n_changing)
        )

    def standardised(self, domain: Split) -> Split:
        return Split(*(torch.from_numpy(self.basis_(rows.numpy())).float() for rows in domain))

    def _learn(self, X: ArrayLike, domain: Any, afresh: bool) -> Self:
        """Works on a copy, so that a failure leaves this estimator as it was."""
        self._validate_params()
        new = copy.copy(self)
        x = validate_data(new, X, dtype=np.float64, reset=afresh, ensure_min_samples=FEWEST_ROWS if afresh else 1)
        if afresh:
            new.domains_, new.memory_, new.sources_ = {}, {}, {}
            new.seed_ = int(check_random_state(self.random_state).randint(2**31 - 1))
        elif new.memory_ is None:
            raise InputError("this model came without its memory file, so it can transform but not be updated")
        if x.shape[1] > MOST_COLUMNS:
            raise InputError(f"X has {x.shape[1]:,} columns, and the limit is {MOST_COLUMNS:,}")
        labels = row_labels(domain, len(x), new.domains_)
        with using_threads(1), seeded(new.seed_, sum(new.domains_.values())):
            new._refit(arrivals(x, labels), afresh)
        self.__dict__ = dict(vars(new))
        return self

    def _refit(self, arrived: dict[str, tuple[Split, int]], afresh: bool) -> None:
        assert self.memory_ is not None
        rows, memory, counts = dict(self.memory_), dict(self.memory_), dict(self.domains_)
        for label, (part, count) in arrived.items():
            counts[label] = counts.get(label, 0) + count
            if counts[label] < FEWEST_ROWS:
                raise InputError(f"the domain {label} has {count} rows, and needs at least {FEWEST_ROWS}")
            rows[label] = joined(rows[label], part) if label in rows else part
            memory[label] = remembered(memory.get(label), part, count / counts[label], self.memory)
        if len(counts) > MOST_DOMAINS:
            raise InputError(f"there are {len(counts):,} domains, and the limit is {MOST_DOMAINS:,}")
        warm = self._prepare(torch.cat([thinned(part.fit, MOST_SUMMARISED) for part in rows.values()]).numpy(), afresh)
        domains = [self.standardised(part) for part in rows.values()]
        self.encoder_.fit(domains, warm=warm, effort=self.effort)
        self.n_changing_, self.domains_, self.memory_ = self.encoder_.flow.changing, counts, memory
        self.summary_ = summarise(self.encoder_, self.basis_, domains)

    def _prepare(self, sample: np.ndarray, afresh: bool) -> bool:
        """Set the basis and a flow to refit. Say whether that flow is the previous one."""
        basis = Basis(sample)
        same_columns = not afresh and basis.same_columns(self.basis_)
        if not same_columns:
            self.basis_ = basis
            self._report_unused()
        least, columns = 1 if self.n_changing == "auto" else max(1, int(self.n_changing)), len(basis.kept)
        latents = max(least, count_latents(basis(sample)), self.n_latents_ if same_columns else 1)
        latents = latents if self.n_latents == "auto" else int(self.n_latents)
        if max(least, latents) > columns:
            raise InputError(
                f"{max(least, latents)} latents were asked for, but only {columns} columns vary and differ"
            )
        if least > latents:
            raise InputError(f"{least} changing latents were asked for, but only {latents} latents")
        self.n_latents_, previous = latents, None if afresh else self.encoder_
        self.encoder_ = Encoder(flow := self.new_flow())
        if previous is None:
            return False
        same_count = flow.infers_changing or flow.changing == previous.flow.changing
        if same_columns and latents == previous.flow.latents and same_count:
            flow.restore(previous.flow.state_dict())
            self.encoder_ = replace(previous, flow=flow)
            return True
        log.warning("The usable columns or the number of latents changed, so the latents are numbered anew.")
        return False

    def _report_unused(self) -> None:
        names = _check_feature_names_in(self)
        for column, source in enumerate(self.basis_.source):
            if source != column:
                reason = "it is constant" if source < 0 else f"it repeats {names[source]}"
                log.warning("The column %s is not used: %s.", names[column], reason)

    def _standard_rows(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return self.basis_(validate_data(self, X, dtype=np.float64, reset=False))
