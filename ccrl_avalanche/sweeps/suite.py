"""A grid of runs, from a TOML suite, from flags, or from both."""

import itertools
import math
import re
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
from ccrl_avalanche.runs.component import Named, text_of
from ccrl_avalanche.runs.registry import GROUPS, split_options
from ccrl_avalanche.runs.settings import FILES, Settings

MOST_RUNS = 20_000
LIST_VALUED = ("score_at", *FILES, "domain")
"""A list for any other setting is an axis of the grid."""
ALTERNATIVE = re.compile(r"""(?:"[^"]*"|'[^']*'|[^|])+""")
"""One of an option's values in a|b|c. A bar inside quotes is part of the value."""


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
    published: Path | None = None
    """Results that came with the suite, if these runs are to be ranked beside them."""

    @classmethod
    def of(
        cls, source: str | PathLike[str] | None, seeds: int | Sequence[int] | None, flags: Mapping[str, Any]
    ) -> Self:
        """Flags win over a suite's grids, and its grids over its top level.

        Where a suite has published results, a strategy or model among the flags is a new entry, and is run alone.
        """
        path = None if source is None else _find(source)
        top = {} if path is None else _read(path)
        title, grids = str(top.pop("title", path.stem if path else "Comparison")), top.pop("grid", [{}])
        if not isinstance(grids, list) or not all(isinstance(grid, dict) for grid in grids):
            raise InputError(f"in {path}, write each grid as [[grid]], with two brackets")
        if not isinstance(view := top.pop("report", {}), dict):
            raise InputError(f"in {path}, report must be a table, headed [report]")
        published, entry = top.pop("published", None), top.pop("entry", {})
        if not isinstance(entry, dict):
            raise InputError(f"in {path}, entry must be a table, headed [entry]")
        is_entry = published is not None and not flags.keys().isdisjoint(("strategy", "model"))
        grids, flags = [entry] if is_entry else grids, _with_named_objects(flags)
        swept: list[str] = []
        # A setting that is given can mean more than its default does: `latents=4` is checked against the stream.
        runs: dict[tuple[Settings, frozenset[str]], dict[str, Any]] = {}
        for grid in grids:
            written = {**top, **grid} if path is None else _beside(path, {**top, **grid})
            for values in _expand({**written, **flags, **({} if seeds is None else {"seeds": seeds})}, swept):
                settings = Settings.of(**values)
                runs.setdefault((settings, frozenset(settings.model_fields_set)), values)
        data_order = {key: place for place, key in enumerate(dict.fromkeys(one.data_key for one, _ in runs))}
        order = sorted(runs, key=lambda run: (run[0].seed, data_order[run[0].data_key]))
        shown = View.of(**{"x": list(dict.fromkeys(swept))} | view)
        return cls(title, shown, [runs[run] for run in order], path.parent / published if path and is_entry else None)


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
            spelt = {key.lower().replace("-", "_"): value for key, value in table.items()}
            return {key: value if key == "rename" else spelt_as_settings(value) for key, value in spelt.items()}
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


def _with_named_objects(flags: Mapping[str, Any]) -> Mapping[str, Any]:
    """Models may be classes or objects. An estimator goes by its own `repr`, and twins by a number too."""
    models: list[str] = []
    for model in flags["model"] if isinstance(flags.get("model"), list | tuple) else [flags.get("model", "")]:
        name = " ".join(repr(model).split()) if hasattr(model, "get_params") else text_of(model)
        name = text_of(model) if isinstance(model, type) else name
        twins = sum(other.partition(" #")[0] == name for other in models)
        models.append(model if isinstance(model, str) else Named.of(f"{name} #{twins + 1}" if twins else name, model))
    return {**flags, "model": models} if "model" in flags else flags


def _alternatives(kind: Any, spec: Any, swept: list[str]) -> list[Any]:
    """`ewc[strength=1|10]` stands for `ewc[strength=1]` and `ewc[strength=10]`. `swept` collects such options."""
    if isinstance(spec, list | tuple):  # plugins that compose
        return list(map(list, itertools.product(*(_alternatives(kind, part, swept) for part in spec))))
    if type(spec) is not str or "|" not in spec:
        return [spec]
    name, options = split_options(kind, spec)
    axes = {key: [f"{key}={one.strip()}" for one in ALTERNATIVE.findall(value)] for key, value in options.items()}
    _require_few(math.prod(map(len, axes.values())))
    swept += [f"{kind}.{key}" for key, axis in axes.items() if len(axis) > 1]
    return [f"{name}[{','.join(point)}]" if point else name for point in itertools.product(*axes.values())]


def _require_few(count: int) -> None:
    if count > MOST_RUNS:
        raise InputError(f"a grid of {count:,} runs is past the limit of {MOST_RUNS:,}")


def _expand(values: dict[str, Any], swept: list[str]) -> list[dict[str, Any]]:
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
    for kind in (kind for kind in GROUPS if kind in axes):
        axes[kind] = [one for spec in axes[kind] for one in _alternatives(kind, spec, swept)]
    for name, axis in axes.items():
        if not axis:
            raise InputError(f"{'seeds' if name == 'seed' else name} is empty, which leaves nothing to run")
    _require_few(math.prod(map(len, axes.values())))
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]
