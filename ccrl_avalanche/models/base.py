"""What every model provides, in the form that Avalanche and its stock plugins expect."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from avalanche.models import MultiTaskModule
from torch import Tensor, nn

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.ica.representation import Representation
from ccrl_avalanche.models.moments import gaussians

OWN = "domains."


class LatentModel(MultiTaskModule):
    """Encodes observations as latents, the changing ones first.

    Parameters are shared by all domains, except that each domain owns one tensor in `domains`.
    A subclass writes `encode` and `loss_terms`. The methods from `new_domain` to `adopt` are optional.
    """

    terms: ClassVar[tuple[str, ...]] = ("loss",)
    """Names of the columns of `loss_terms`."""

    traceable: ClassVar[bool] = False
    """Promises that `loss_terms` and `outputs` draw no random numbers, change no state, and never branch on
    tensor values. They can then be compiled and vectorised. The promise is not inherited."""

    recipe: ClassVar[Mapping[str, float]] = {}
    """Its own defaults for the run's `batch_size`, `learning_rate`, `decay` and `clip_norm`. In place of `epochs` it
    may give `steps`, the fewest that a domain should get."""

    contrasts: ClassVar[bool] = False
    """Whether a row's loss reads every domain's own parameters, as a classifier's does. They then never freeze."""

    takes_steps: ClassVar[bool] = True
    """Whether gradient steps can train it. `Stepless` is the base of models that they cannot."""

    needs_learner: str | None = None
    """An option that it was given and that only the learner can honour. Gradient steps are then refused."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.traceable = vars(cls).get("traceable", False)

    def __init__(self, observations: int, latents: int, changing: int) -> None:
        super().__init__()
        if not 0 <= changing <= latents:
            raise InputError(f"a model with {latents} latents cannot have {changing} changing ones")
        self.observations, self.latents, self.changing = observations, latents, changing
        self.domains = nn.ParameterList()
        self.couples, self.remembered = self.offers("statistics"), False
        self.compiler: Any = None
        """A run may put a `compiled.step.CompiledStep` here, which does the same work faster."""

    def encode(self, x: Tensor) -> Tensor:
        """(rows, observations) to (rows, latents), with no sampling and no need of the domain."""
        raise NotImplementedError(f"{type(self).__name__} must define encode")

    def loss_terms(self, x: Tensor, own: Tensor, index: Tensor, noise: Tensor) -> Tensor:
        """Return (rows, terms), whose sum over terms is each row's loss.

        `own[index[i]]` holds the parameters of row i's domain. `noise` is standard normal, (rows, latents).
        """
        raise NotImplementedError(f"{type(self).__name__} must define loss_terms")

    def new_domain(self) -> Tensor:
        """The starting value of a domain's own parameters. It must not be random."""
        return torch.zeros(1)

    def outputs(self, x: Tensor) -> Tensor:
        """What distillation and MAS preserve: (rows, any), with no sampling."""
        return self.encode(x)

    def sample(self, domain: Tensor) -> Tensor:
        """Draw one observation for each entry of `domain`. Only generative replay needs this."""
        raise NotImplementedError(f"{type(self).__name__} cannot generate rows")

    def statistics(self, x: Tensor) -> Tensor:
        """(rows, any), with no sampling. A model that has this couples a domain's rows, as batch normalisation does.

        In training, `own` is then not learned: `summarise` makes it from the statistics of the batch's own rows. No
        gradient flows through it. None is needed if it is the value that minimises those rows' loss.
        """
        raise NotImplementedError

    def summarise(self, values: Tensor, index: Tensor, domains: int) -> Tensor:
        """`own` from the rows' statistics. By default it is (domains, 2, any): their means and log deviations."""
        return gaussians(values, index, domains)

    def prepare(self, x: Tensor) -> None:
        """Look at the first domain's rows before any training, as to choose a scale."""

    def anneal(self, left: float) -> None:
        """Hear the share of the learning rate that `decay` leaves at this step. It is 0 between domains."""

    def finish(self, x: Tensor, domain: Tensor) -> None:
        """Look at the rows of a domain's last epoch, once it is trained."""

    def graph(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Each changing latent's effect on each other, [cause, effect], and how sure it is of an edge, from 0 to 1.

        An effect of 0 is no edge. None makes no claim, and then no graph is scored.
        """
        return None

    def adopt(self, representation: Representation) -> None:
        """Stand for what the learner has fitted. A model that offers this also has a dict, `learner_options`."""
        raise NotImplementedError(f"{type(self).__name__} cannot be fitted by the learner")

    @classmethod
    def offers(cls, method: str) -> bool:
        """Whether this kind of model has a method of its own by that name. Strategies name theirs in `needs`."""
        return getattr(cls, method, None) is not getattr(LatentModel, method, None)

    def forward(self, x: Tensor, task_labels: Tensor) -> Tensor:
        return self.loss_terms_in(x, task_labels)

    def loss_terms_in(self, x: Tensor, domain: Tensor) -> Tensor:
        """Loss terms of rows from any mix of domains. It samples in eval mode too, where EWC calls it."""
        own, index = self.own_parameters(domain, x)
        noise = self.noise(x)
        may_compile = self.compiler is not None and torch.is_grad_enabled() and not x.requires_grad
        if may_compile and (terms := self.compiler.loss_terms(self, x, own, index, noise)) is not None:
            return terms
        with evaluating(self, len(x) == 1):
            return self.loss_terms(x, own, index, noise)

    def adaptation(self, experience: Any) -> None:
        # Avalanche also calls this at evaluation, when an unseen domain must leave no trace.
        if self.training:
            self.grow(max(experience.task_labels) + 1)

    def grow(self, domains: int) -> None:
        # Stock online EWC pairs old and new parameters by position, so the new ones must come last.
        known = self.domains
        del self.domains
        self.domains = known
        while len(self.domains) < domains:
            self.domains.append(nn.Parameter(self._fresh_domain()))

    def noise(self, x: Tensor) -> Tensor:
        return torch.randn(*x.shape[:-1], self.latents, dtype=x.dtype, device=x.device)

    @property
    def reads_rows(self) -> bool:
        """Whether `own` now comes from the rows at hand. In eval mode it is what `remember` stored, if it has."""
        return self.couples and (self.training or not self.remembered)

    def own_parameters(self, domain: Tensor, x: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Stack the parameters of the domains present, and index them by row."""
        labels, index = self.present(domain)
        if x is not None and self.reads_rows:
            return self.own_from_rows(x, index := index.to(x.device), len(labels)), index
        own = torch.stack(self.owned(labels))
        return own, index.to(own.device)

    @torch.no_grad()
    def own_from_rows(self, x: Tensor, index: Tensor, domains: int) -> Tensor:
        with evaluating(self, len(x) == 1):
            if self.compiler is None or (values := self.compiler.statistics(self, x)) is None:
                values = self.statistics(x)
        return self.summarise(values, index, domains)

    @torch.no_grad()
    def remember(self, x: Tensor, domain: Tensor) -> None:
        """Store what these rows make of their domains' own parameters, for `sample` and for eval mode."""
        labels, index = domain.unique(return_inverse=True)
        with evaluating(self):
            values = self.statistics(x)
        for position, own in enumerate(self.owned(labels.tolist())):
            rows = values[index == position]  # one domain at a time: `summarise` takes rows × domains numbers
            own.copy_(self.summarise(rows, index.new_zeros(len(rows)), 1)[0])
        self.remembered = True

    def present(self, domain: Tensor) -> tuple[list[int], Tensor]:
        """The labels that occur, and each row's place among them."""
        first, last = map(int, domain.aminmax())
        if self.contrasts:
            return list(range(max(len(self.domains), last + 1))), domain
        if first == last:  # the usual case, and unique would sort
            return [first], torch.zeros_like(domain)
        labels, index = domain.unique(return_inverse=True)
        return labels.tolist(), index

    def owned(self, labels: Iterable[int]) -> list[Tensor]:
        """These domains' own parameters. An unseen domain has the start's."""
        known = self.domains
        return [known[label] if label < len(known) else self._fresh_domain() for label in labels]

    def shared_parameters(self) -> dict[str, nn.Parameter]:
        """The trainable parameters that all domains use."""
        return {name: t for name, t in self.shared_state().items() if isinstance(t, nn.Parameter) and t.requires_grad}

    def shared_state(self) -> dict[str, Tensor]:
        """Every parameter and buffer that is not one domain's own."""
        # Called several times a step, where `named_parameters` would be slow, and slower with every domain.
        found: dict[int, tuple[str, Tensor]] = {}
        for path, module in self.named_modules(memo={self.domains}):
            for name, tensor in self._tensors_of(module):
                if tensor is not None:
                    found.setdefault(id(tensor), (f"{path}.{name}" if path else name, tensor))
        return dict(found.values())

    @torch.no_grad()
    def restart(self, shared: Mapping[str, Tensor]) -> None:
        """Go back to a copy of `shared_state()`, with every domain's own parameters fresh and trainable."""
        for name, tensor in self.shared_state().items():
            tensor.copy_(shared[name])
        for own in self.domains:
            own.copy_(self._fresh_domain()).requires_grad_()

    def restore(self, state: Mapping[str, Any]) -> None:
        """Load a `state_dict()` of a model that has seen any number of domains."""
        self.domains = nn.ParameterList()
        self.grow(sum(name.startswith(OWN) for name in state))
        self.load_state_dict(state)

    def _tensors_of(self, module: nn.Module) -> Iterable[tuple[str, Tensor]]:
        if self.compiler is not None:
            return self.compiler.tensors_of(module)
        return (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))

    def _fresh_domain(self) -> Tensor:
        return self.new_domain().to(next(self.parameters()))


class Stepless(LatentModel):
    """A model with no loss. A subclass writes `encode`, and fits itself in `finish`.

    That receives the rows that the strategy would have trained it on: the newest domain's, the memory, or all.
    """

    terms = ()
    takes_steps = False

    def __init__(self, observations: int, latents: int, changing: int) -> None:
        super().__init__(observations, latents, changing)
        self.nothing = nn.Parameter(torch.empty(0), requires_grad=False)  # Avalanche's loop needs an optimiser

    def loss_terms(self, x: Tensor, own: Tensor, index: Tensor, noise: Tensor) -> Tensor:
        return x[:, :0]


@contextmanager
def evaluating(model: nn.Module, wanted: bool = True) -> Iterator[None]:
    """Eval mode for a while. Batch normalisation needs it for a single row, and then learns nothing from the rows."""
    training = [module for module in model.modules() if module.training] if wanted else []
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


class Criterion(nn.Module):
    """Sums a model's loss terms. Stock plugins pass labels, which it ignores, and may change `reduction`."""

    def __init__(self) -> None:
        super().__init__()
        self.reduction = "mean"

    def forward(self, terms: Tensor, labels: Tensor | None = None) -> Tensor:
        if self.reduction == "none":
            return terms.sum(-1)
        return terms.sum() / len(terms) if self.reduction == "mean" else terms.sum()
