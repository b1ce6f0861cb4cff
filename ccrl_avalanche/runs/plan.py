"""A run as it was asked for, with its data. Nothing here imports PyTorch, so most faults show at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.data.stream import Domain, Stream
from ccrl_avalanche.runs.arrival import Data
from ccrl_avalanche.runs.component import Component, text_of
from ccrl_avalanche.runs.registry import Kind
from ccrl_avalanche.runs.settings import Settings


class RunPlan:
    """Takes what `run` takes. It shares what it can with the plan that it is `like`."""

    def __init__(
        self,
        strategy: Any,
        stream: Any = "files",
        model: Any = "vae",
        *,
        selection: Any = "random",
        like: RunPlan | None = None,
        **values: Any,
    ) -> None:
        several = list(strategy) if isinstance(strategy, list | tuple) else [strategy]
        names = {"stream": text_of(stream), "model": text_of(model), "selection": text_of(selection)}
        self.asked = Settings.of(strategy=list(map(text_of, several)), **names, **values)
        self._parsed: dict[tuple[Kind, str], Component] = like._parsed if like else {}
        self.strategies = [self._component("strategy", one) for one in several]
        self.stream, self.model = self._component("stream", stream), self._component("model", model)
        self.selection = self._component("selection", selection)
        same_rows = like and like.asked.data_key == self.asked.data_key
        self.data: Data = like.data if like and same_rows else _data(self.stream, self.asked)
        self.domains = self.data.domains
        self.settings = self.data.complete(self.asked)

    @classmethod
    def many(cls, runs: Iterable[Mapping[str, Any]]) -> Iterator[RunPlan]:
        """Neighbours on the same data generate it once."""
        plan = None
        for values in runs:
            yield (plan := cls(**values, like=plan))

    @property
    def from_text(self) -> bool:
        """Whether the settings say all there is to know. A Python object could hold anything."""
        return all(part.source is not None for part in (*self.plugins, self.stream))

    @property
    def plugins(self) -> list[Component]:
        """The parts whose code runs in training."""
        return [*self.strategies, self.model, self.selection]

    def _component(self, kind: Kind, given: Any) -> Component:
        made = Component(kind, given)
        return self._parsed.setdefault((kind, given), made) if isinstance(given, str) else made


def load_stream(stream: Any = "files", **settings: Any) -> list[Domain]:
    """The domains that a run with these settings would get, as arrays, in their order of arrival."""
    asked = Settings.of(strategy="", stream=text_of(stream), **settings)
    data = _data(Component("stream", stream), asked)
    data.complete(asked)  # refuses numbers that the data does not have
    return data.domains


def _data(component: Component, settings: Settings) -> Data:
    usual = {k: v for k, v in getattr(component.cls, "usual", {}).items() if k not in settings.model_fields_set}
    stream, arguments = component.make(settings.for_the_stream | usual)
    if not isinstance(stream, Stream):
        raise InputError(f"{settings.stream} is not a stream: derive it from ccrl_avalanche.Stream")
    return Data.of(stream, arguments, settings)
