"""A stream's domains as one run gets them: in order, checked, and, if they are real data, standardised."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.stream import FEWEST_ROWS, MOST_NUMBERS, Domain, Measured, Stream
from ccrl_avalanche.runs.settings import Settings


@dataclass(frozen=True)
class Data:
    domains: list[Domain]
    """Those trained on, then any that are only scored."""
    trained: int
    arguments: dict[str, Any] | None
    scaling: dict[str, list[float]] | None
    """For real data, each column's centre and spread."""
    digest: str
    """Of every number as the stream gave it. Standardising first would hide a change of units."""
    graph: np.ndarray | None = None
    """The true effects among the changing latents, for scoring alone."""
    image_shape: tuple[int, int, int] | None = None

    @property
    def is_real(self) -> bool:
        return self.scaling is not None

    @classmethod
    def of(cls, stream: Stream, arguments: dict[str, Any] | None, settings: Settings) -> Self:
        trained = settings.domains
        if isinstance(stream, Measured):
            trained = trained if "domains" in settings.model_fields_set else stream.domains
            if max(trained, settings.score_domains or 0) > stream.domains:
                raise InputError(f"more domains were asked for than the {stream.domains} that the data has")
        if (settings.score_domains or trained) < trained:
            raise InputError(f"score_domains={settings.score_domains} is fewer than the {trained} domains trained on")
        order = list(range(settings.score_domains or trained))
        if settings.order_seed is not None:
            order[:trained] = np.random.default_rng(settings.order_seed).permutation(trained).tolist()
        first = stream.domain(order[0])
        if len(order) * first.train.x.size > MOST_NUMBERS:
            raise InputError(f"{len(order)} such domains would pass the limit of {MOST_NUMBERS:,} observed numbers")
        domains, scaling = [first, *map(stream.domain, order[1:])], None
        _check(domains, settings.stream)
        graph = _graph(stream, first.train.changing.shape[1], settings.stream)
        digest = _digest(domains, isinstance(stream, Measured), graph)
        if isinstance(stream, Measured):
            domains, scaling = _standardised(domains)
        return cls(domains, trained, arguments, scaling, digest, graph, stream.image_shape)

    def complete(self, given: Settings) -> Settings:
        """The settings with the numbers that this data really has."""
        if max(given.score_at, default=0) > self.trained:
            raise InputError(f"score_at={max(given.score_at)} is past the last of {self.trained} domains")
        first, asked = self.domains[0].train, given.model_fields_set
        changing = first.changing.shape[1]
        actual: dict[str, Any] = {"changing": changing, "latents": changing + first.invariant.shape[1]}
        if self.is_real:  # nobody knows how many latents real data has, so the numbers are the model's
            actual["latents"] = given.latents if "latents" in asked else first.x.shape[1]
            if not changing:
                assumed = given.changing if given.model_changing is None else given.model_changing
                return given.model_copy(update=actual | {"domains": self.trained, "model_changing": assumed})
        for name in asked & actual.keys():
            if getattr(given, name) != actual[name]:
                raise InputError(f"{name}={getattr(given, name)} was asked for, but {given.stream} has {actual[name]}")
        return given.model_copy(update=actual | {"domains": self.trained})


def _check(domains: list[Domain], stream: str) -> None:
    widths = [array.shape[1] for array in vars(domains[0].train).values()]
    for position, domain in enumerate(domains, 1):
        for split, rows in vars(domain).items():
            where = f"domain {position} of {stream}"
            if [array.shape[1] for array in vars(rows).values()] != widths:
                raise InputError(f"the {split} rows of {where} have other columns than the first domain's")
            if len(rows.x) < FEWEST_ROWS:
                raise InputError(f"{where} has {len(rows.x)} {split} rows, and needs {FEWEST_ROWS}")


def _graph(stream: Stream, changing: int, name: str) -> np.ndarray | None:
    if (given := stream.graph()) is None:
        return None
    graph = np.asarray(given, dtype=np.float64)
    if graph.shape != (changing, changing) or not np.isfinite(graph).all():
        raise InputError(f"the graph of {name} must be a finite array of shape ({changing}, {changing})")
    return graph


def _digest(domains: list[Domain], is_real: bool, graph: np.ndarray | None) -> str:
    digest = hashlib.sha256(bytes([is_real]) + (b"" if graph is None else graph.tobytes()))
    for array in (array for domain in domains for rows in vars(domain).values() for array in vars(rows).values()):
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array, dtype=np.float64).data)
    return digest.hexdigest()


def _standardised(domains: list[Domain]) -> tuple[list[Domain], dict[str, list[float]]]:
    """By the first domain's training rows alone: nothing later is known when training starts."""
    x = domains[0].train.x
    centre, spread = x.mean(0), np.where(np.ptp(x, axis=0) > 0, x.std(0), 1)
    scaled = [Domain(*(replace(rows, x=(rows.x - centre) / spread) for rows in vars(d).values())) for d in domains]
    return scaled, {"centre": centre.tolist(), "spread": spread.tolist()}
