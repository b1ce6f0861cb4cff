"""The learner as a scikit-learn transformer."""

import copy
from collections.abc import Collection
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from ccrl_avalanche.common.errors import InputError, unknown
from ccrl_avalanche.common.threads import using_threads
from ccrl_avalanche.data.stream import FEWEST_ROWS
from ccrl_avalanche.ica import intake, names, notices, storage
from ccrl_avalanche.ica.causal.novelty import novelty
from ccrl_avalanche.ica.diagnosis import Diagnosis, diagnose
from ccrl_avalanche.ica.labels import by_domain, row_labels
from ccrl_avalanche.ica.learner import Learner
from ccrl_avalanche.ica.memory import recall
from ccrl_avalanche.ica.monitor.alignment import aligned
from ccrl_avalanche.ica.monitor.baseline import Baseline
from ccrl_avalanche.ica.monitor.batch import Batch
from ccrl_avalanche.ica.monitor.drift import Drift, judged
from ccrl_avalanche.ica.monitor.wording import Words
from ccrl_avalanche.ica.oddities import oddities
from ccrl_avalanche.ica.options import EstimatorSettings, Options
from ccrl_avalanche.ica.pictures import Pictures, are_images
from ccrl_avalanche.ica.updating import updated
from ccrl_avalanche.ica.windows import with_new_name


class ContinualICA(TransformerMixin, BaseEstimator):
    """Finds independent latents whose distribution changes between domains, from domains that arrive over time.

    X is a table, or images as (rows, height, width) or (rows, height, width, channels).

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
    structure : "auto", "independent" or "causal"
        Whether the latents may cause one another. With "auto", held-out rows choose.
    embed : str or None
        For photographs: a pretrained network, by its name on the Hugging Face hub or its folder.
    random_state : int, RandomState or None
        A number gives the same latents as a run of `refit` with that seed, on the same domains in the same order.

    Attributes
    ----------
    n_changing_ : int
        How many latents change.
    n_latents_ : int
        How many there are in all.
    domains_ : dict
        The number of rows seen of each domain, by its label as text.
    steps_ : dict
        What was chosen at each of the five steps, in words.
    structure_ : str
        The choice at the structure step: "independent", "sparse_shifts" or "causal".
    graph_ : ndarray
        `graph_[i, j]` is the effect of changing latent i on j, and 0 where there is no edge.
    edge_probability_ : ndarray
        How probable each of those edges is.
    summary_ : dict
        The identifiability stage, and each latent's distributions and drivers.
    """

    learner_: Learner
    baseline_: Baseline | None
    sources_: dict[str, Any]
    feature_names_in_: np.ndarray

    def __init__(
        self,
        n_changing: int | str = "auto",
        *,
        n_latents: int | str = "auto",
        memory: int = 256,
        effort: float = 1.0,
        structure: str = "auto",
        embed: str | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_changing, self.n_latents, self.memory = n_changing, n_latents, memory
        self.effort, self.structure, self.embed, self.random_state = effort, structure, embed, random_state

    def fit(self, X: ArrayLike, y: Any = None, domain: Any = None) -> Self:
        """Forget everything, and train once on all of X. `domain` is a label for each row, or one for all."""
        return self._learn(X, domain, afresh=True)

    def partial_fit(
        self, X: ArrayLike, y: Any = None, domain: Any = None, *, replace: bool = False, force: bool = False
    ) -> Self:
        """Refit on X and the memory. With no `domain`, X is a new one.

        Rows of a known domain join it or, with `replace`, take the place of its earlier rows. Unless you `force` the
        update, a column that looks faulty is left out of its batch, and another source's data is refused. For a sensor
        that is dead, gone or not yet there, give NaN. A data frame may also bring new columns after the known ones.
        """
        return self._learn(X, domain, afresh=not hasattr(self, "learner_"), replace=replace, force=force)

    def rename_domain(self, old: Any, new: Any) -> Self:
        """Give a domain another label. Nothing is refitted."""
        known = self._known(old)
        label = row_labels(new, 1, self.domains_.keys() - {known})[0]
        if label != known and label in self.domains_:
            raise InputError(f"there is already a domain {label}")
        self.learner_, seen = self.learner_.renamed(known, label), self.sources_.get("seen", {})
        self.sources_ = self.sources_ | {"seen": {label if was == known else was: one for was, one in seen.items()}}
        if windows := self.sources_.get("windows"):
            self.sources_["windows"] = with_new_name(windows, known, label)
        return self

    def name_latent(self, latent: str, name: str) -> Self:
        """Give a changing latent a name, which follows it through updates. Its plain name takes that away again."""
        check_is_fitted(self)
        given = names.with_name(self.learner_.representation, self.sources_.get("names", {}), latent, name)
        self.sources_ = self.sources_ | {"names": given}
        return self

    def remove_domain(self, *labels: Any) -> Self:
        """Forget these domains, with all that is remembered of them, and refit on the others."""
        gone = [self._known(label) for label in labels]
        rest = self.learner_.without(gone)
        if not rest.counts:
            raise InputError("a model needs at least one domain, so they cannot all be removed")
        with using_threads(1):
            self._adopt(rest.learn([], options_of(self)), gone)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The latents of rows from any domain, seen or not: the changing ones, then the invariant.

        A cell that is NaN or wild is filled from the rest of its row. Rows far outside all known ones are logged.
        """
        return latents_and_outside(self, X)[0]

    def outside(self, X: ArrayLike) -> np.ndarray:
        """For each row, whether it lies so far outside what the model has seen that its latents may be wrong."""
        return oddities(self.learner_.representation, intake.rows(self, X)).outside

    def drift(self, X: ArrayLike, since: Any = None) -> Drift:
        """Whether a batch is unlike every known domain, which latents moved, and which sensors are at fault.

        Give the rows in time order, if they have one. Moves are measured from the domain `since`, or else from the
        nearest. The model is not changed.
        """
        x, since = intake.rows(self, X), None if since is None else self._known(since)
        with using_threads(1):
            batch = Batch.of(self.learner_.representation, baseline := baseline_of(self), x)
        return judged(self.learner_, baseline, batch, Words(self.diagnose(False).latents), column_names(self), since)

    def align(self, X: ArrayLike, like: Any, source: Any = None) -> Any:
        """The rows of one batch as they would have been in the domain `like`, in their own columns and units.

        Only the changing causes are moved. Each row keeps its place among the others, its noise and its gaps. A data
        frame comes back as one. If the rows are from a known domain, name it as `source`, and even one row will do.
        """
        x, target, source = intake.rows(self, X), self._known(like), None if source is None else self._known(source)
        with using_threads(1):
            result = aligned(
                self.learner_, baseline_of(self), x, target, source, self.get_feature_names_out(), column_names(self)
            )
        if not isinstance(X, pd.DataFrame):
            return self._as_given(result) if are_images(X) else result
        return pd.DataFrame(result, X.index, getattr(self, "feature_names_in_", X.columns))[X.columns]

    def novelty(self, X: ArrayLike) -> float:
        """How far a small sample of a possible next domain changes what no known domain has. Ask for the highest."""
        x, memory = intake.rows(self, X), self.learner_.memory
        if memory is None:
            raise InputError("this model came without its memory file, which holds what a sample is compared with")
        if len(x) < max(FEWEST_ROWS, 2 * len(self.learner_.representation.reduce.noise)):
            raise InputError(f"X has {len(x)} rows; give at least {FEWEST_ROWS}, and two for each component")
        known = [recall(kept, np.random.default_rng(0)).sample(with_held_out=True) for kept in memory.values()]
        return novelty(self.learner_.representation, known, x)

    def diagnose(self, refit: bool = True) -> Diagnosis:
        """Whether to believe each changing latent: see `trusted`. Without `refit`, a flow is not checked in full."""
        check_is_fitted(self)
        with using_threads(1):
            return diagnose(
                self.learner_, options_of(self), list(self.get_feature_names_out()), column_names(self), refit
            )

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Rows with these latents. With fewer latents than columns, what they leave out takes its usual value.

        A model that was fitted to images gives images, at the size at which it sees them.
        """
        check_is_fitted(self)
        latents = check_array(X, dtype=np.float64)
        if latents.shape[1] != self.n_latents_:
            raise InputError(f"X has {latents.shape[1]} columns, but there are {self.n_latents_} latents")
        return self._as_given(self.learner_.representation.decode(latents))

    def score(self, X: ArrayLike, y: Any = None, domain: Any = None) -> float:
        """The mean log-likelihood of a row: in its known `domain`, or else under an even mixture of them all."""
        x = intake.rows(self, X)
        x = np.where(np.isinf(x), np.nan, x)
        index = np.full(len(x), -1)
        if domain is not None:
            index = pd.Index(self.domains_).get_indexer(labels := row_labels(domain, len(x), self.domains_))
            if (index < 0).any():
                raise InputError(f"the domain {labels[index.argmin()]} has not been seen, so it has no density")
        return float(self.learner_.representation.log_prob(x, index).mean())

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The latents' names: `changing_1` onwards or those that they were given, then `invariant_1` onwards."""
        column_names(self, input_features)
        return np.array(names.latent_names(self.learner_.representation, self.sources_.get("names", {})), dtype=object)

    def save(self, folder: str | PathLike[str], *, memory: bool = True, overwrite: bool = False) -> None:
        """Write a model folder. Without `memory` it holds no rows, and can transform but not be updated."""
        check_is_fitted(self)
        with storage.claimed(Path(folder), overwrite):
            storage.write(self, Path(folder), memory)

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        """Open a folder that `save` or `ccrl-bench fit` wrote. No code is run from it."""
        return storage.read(cls, Path(folder))

    @property
    def n_changing_(self) -> int:
        return self.learner_.representation.unmix.changing

    @property
    def n_latents_(self) -> int:
        return self.learner_.representation.reduce.latents

    @property
    def domains_(self) -> dict[str, int]:
        return dict(self.learner_.counts)

    @property
    def steps_(self) -> dict[str, str]:
        return self.learner_.representation.describe()

    @property
    def structure_(self) -> str:
        return self.learner_.representation.structure.tag

    @property
    def graph_(self) -> np.ndarray:
        return self.learner_.representation.graph()[0]

    @property
    def edge_probability_(self) -> np.ndarray:
        return self.learner_.representation.graph()[1]

    @property
    def summary_(self) -> dict[str, Any]:
        return self.learner_.summary

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _learn(self, X: ArrayLike, domain: Any, afresh: bool, replace: bool = False, force: bool = False) -> Self:
        """Works on a copy, so that a failure leaves this estimator as it was."""
        options, new = options_of(self), copy.copy(self)
        x = intake.first_rows(new, X) if afresh else intake.further_rows(new, X)
        if afresh:
            new.learner_ = Learner(_seed(self.random_state))
        options = options.model_copy(update={"kind": "images" if Pictures.of(new.sources_) else "auto"})
        labels, before, columns = row_labels(domain, len(x), new.domains_), new.learner_, column_names(new)
        replaced = set(labels) if replace else set()
        with using_threads(1):
            new._adopt(updated(before.without(replaced), by_domain(x, labels), options, columns, force), replaced)
        notices.tell_of_cells(new.learner_.findings, new.learner_, columns)
        notices.tell_of_unused_columns(before, new.learner_, columns)
        self.__dict__ = dict(vars(new))
        return self

    def _adopt(self, learner: Learner, forgotten: Collection[str]) -> None:
        """Take a refitted learner, with all that follows from it."""
        given = names.carried(self.sources_.get("names", {}), self.learner_, learner)
        seen = {label: one for label, one in self.sources_.get("seen", {}).items() if label not in forgotten}
        self.baseline_ = Baseline.of(learner)
        self.learner_, self.sources_ = learner, self.sources_ | {"seen": seen, "names": given}

    def _as_given(self, rows: np.ndarray) -> np.ndarray:
        return pictures.images(rows) if (pictures := Pictures.of(self.sources_)) else rows

    def _known(self, label: Any) -> str:
        check_is_fitted(self)
        if (spelt := row_labels(label, 1, self.domains_)[0]) not in self.domains_:
            raise unknown("domain", spelt, self.domains_)
        return spelt


def latents_and_outside(model: ContinualICA, X: Any) -> tuple[np.ndarray, np.ndarray]:
    """`transform` and `outside`, for one reading of X."""
    x = intake.rows(model, X)
    found = oddities(fitted := model.learner_.representation, x)
    notices.tell_of_oddities(found, column_names(model), intake.row_names(X, len(x)))
    return fitted.encode(np.where(found.wild, np.nan, x) if found.wild.any() else x), found.outside


def options_of(model: ContinualICA) -> Options:
    """The estimator's parameters, checked."""
    return EstimatorSettings.of(**{name: getattr(model, name) for name in EstimatorSettings.model_fields}).options()


def column_names(model: ContinualICA, given: Any = None) -> list[str]:
    """The names of the columns that it was fitted to, or x0, x1 and so on. `given` names must agree with them."""
    return list(OneToOneFeatureMixin.get_feature_names_out(model, given))


def baseline_of(model: ContinualICA) -> Baseline:
    """A model from an earlier release has none, until it is next saved."""
    if model.baseline_ is None and not model.learner_.memory:
        raise InputError(
            "this model is from an earlier release and came without its memory file, so it has nothing to compare "
            "rows with; ask its owner to load it and save it again"
        )
    return model.baseline_ or Baseline.of(model.learner_)


def _seed(random_state: Any) -> int:
    generator = check_random_state(random_state)
    return int(random_state if isinstance(random_state, Integral) else generator.randint(2**31 - 1))
