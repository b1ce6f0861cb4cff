"""A grid of runs, from a TOML suite, from flags, or from both."""

import itertools
import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ccrl_avalanche.common.errors import InputError, unknown
from ccrl_avalanche.reports.view import View
from ccrl_avalanche.runs.settings import FILES, Settings

MOST_RUNS = 20_000
LIST_VALUED = ("score_at", *FILES, "domain")
"""A list for any other setting is an axis of the grid."""


def shipped_suites() -> dict[str, Path]:
    """The TOML files of every package in the entry-point group `ccrl_bench.suites`."""
    folders = [Path(str(files(point.value))) for point in entry_points(group="ccrl_bench.suites")]
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.toml"))}


@dataclass(frozen=True)
class Suite:
    title: str
    view: View
    runs: list[dict[str, Any]]
    """Keyword arguments of `run`, ordered so that runs on the same data are neighbours."""

    @classmethod
    def of(
        cls, source: str | PathLike[str] | None, seeds: int | Sequence[int] | None, flags: Mapping[str, Any]
    ) -> Self:
        """Flags win over a suite's grids, and its grids over its top level."""
        path = None if source is None else _find(source)
        top = {} if path is None else _read(path)
        title, grids = str(top.pop("title", path.stem if path else "Comparison")), top.pop("grid", [{}])
        if not isinstance(grids, list) or not all(isinstance(grid, dict) for grid in grids):
            raise InputError(f"in {path}, write each grid as [[grid]], with two brackets")
        if not isinstance(view := top.pop("report", {}), dict):
            raise InputError(f"in {path}, report must be a table, headed [report]")
        # A setting that is given can mean more than its default does: `latents=4` is checked against the stream.
        runs: dict[tuple[Settings, frozenset[str]], dict[str, Any]] = {}
        for grid in grids:
            written = {**top, **grid} if path is None else _beside(path, {**top, **grid})
            for values in _expand({**written, **flags, **({} if seeds is None else {"seeds": seeds})}):
                settings = Settings.of(**values)
                runs.setdefault((settings, frozenset(settings.model_fields_set)), values)
        data_order = {key: place for place, key in enumerate(dict.fromkeys(one.data_key for one, _ in runs))}
        order = sorted(runs, key=lambda run: (run[0].seed, data_order[run[0].data_key]))
        return cls(title, View.of(**view), [runs[run] for run in order])


def _find(source: str | PathLike[str]) -> Path:
    path = Path(source)
    if path.suffix == ".toml" or path.is_file():
        return path
    if str(source) not in shipped_suites():
        raise unknown("suite", str(source), shipped_suites())
    return shipped_suites()[str(source)]


def _read(path: Path) -> dict[str, Any]:
    def spelt_as_settings(table: Any) -> Any:
        if isinstance(table, dict):
            return {key.lower().replace("-", "_"): spelt_as_settings(value) for key, value in table.items()}
        return list(map(spelt_as_settings, table)) if isinstance(table, list) else table

    try:
        return spelt_as_settings(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from error


def _beside(suite: Path, values: dict[str, Any]) -> dict[str, Any]:
    """Data files, and a `file.py:Class` that lies beside the suite, are found from any working folder."""

    def located(text: Any) -> Any:
        if isinstance(text, list):
            return list(map(located, text))
        file, is_file, rest = str(text).partition(".py:")
        return f"{suite.parent / file}.py:{rest}" if is_file and (suite.parent / f"{file}.py").exists() else text

    if data := values.get("data"):
        values = values | {"data": [str(suite.parent / str(f)) for f in (data if isinstance(data, list) else [data])]}
    return {name: located(value) for name, value in values.items()}


def _expand(values: dict[str, Any]) -> list[dict[str, Any]]:
    seeds, first = values.pop("seeds", 5), values.pop("seed", 0)
    if type(seeds) is int:
        if isinstance(first, list | tuple):
            raise InputError("seed is the first seed, and seeds their number; to list them, write seeds = [...]")
        first = Settings.of(strategy="", stream="", seed=first).seed
        seeds = range(first, first + seeds)
    axes = {
        name: value if isinstance(value, list | tuple | range) and name not in LIST_VALUED else [value]
        for name, value in {**values, "seed": seeds}.items()
    }
    for name, axis in axes.items():
        if not axis:
            raise InputError(f"{'seeds' if name == 'seed' else name} is empty, which leaves nothing to run")
    if (count := math.prod(map(len, axes.values()))) > MOST_RUNS:
        raise InputError(f"a grid of {count:,} runs is past the limit of {MOST_RUNS:,}")
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]
