"""A comparison's results as one table: a row for each run and number of domains, a column for each figure."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ccrl_avalanche.errors import InputError
from ccrl_avalanche.experiments.folder import RESULT, Run
from ccrl_avalanche.experiments.settings import FILES, Settings, View
from ccrl_avalanche.files import as_cell_text, read_json, require_format

FORMAT = 1
MANIFEST, TABLE, RUNS = "comparison.json", "results.csv", "runs"
PAGE, LATEX, FIGURES = "report.html", "table.tex", "figures"
SETTINGS = [name for name in Settings.model_fields if name not in ("score_at", "seed")]
TEXT = [*SETTINGS, "reads", "run"]
GUARD = r"^'(?=[=+\-@\t\r])"
"""The apostrophe that `as_cell_text` adds."""


@dataclass(frozen=True)
class Results:
    title: str
    view: View
    table: pd.DataFrame
    """Settings as text, then `seed`, `domain` (how many were learned) and the figures."""
    failures: list[tuple[str, str]]
    """Each run without a result, and why."""

    def csv(self) -> str:
        safe = self.table.assign(**{name: as_cell_text(self.table[name].astype(str)) for name in TEXT})
        return safe.to_csv(index=False, header=list(as_cell_text(pd.Series(safe.columns))), float_format="%.7g")


def describe_run(settings: Mapping[str, Any]) -> str:
    """The strategy and stream, and every other setting that is not its default."""
    odd = [
        f"{name}={value}"
        for name, value in settings.items()
        if name in SETTINGS[2:] and name not in FILES and value != Settings.model_fields[name].default
    ]
    return ", ".join([f"{_text(settings['strategy'])} on {settings['stream']}", *odd, f"seed {settings['seed']}"])


def load_results(folder: Path) -> Results:
    """From the run folders if they are there, and otherwise from `results.csv`."""
    manifest: Any = read_json(folder / MANIFEST) if (folder / MANIFEST).exists() else {"format": FORMAT, "runs": {}}
    require_format(folder, manifest["format"], FORMAT)
    runs = manifest["runs"]
    if runs and ((folder / RUNS).is_dir() or not (folder / TABLE).exists()):
        rows = [row for name in runs for row in _rows(folder / RUNS / Path(name).name)]
        table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=[*TEXT, "seed", "domain"])
    elif (folder / TABLE).exists():
        table = _read_table(folder / TABLE)
    else:
        raise InputError(f"{folder} holds no comparison: it has neither {MANIFEST} nor {TABLE}")
    finished = set(table["run"])
    failures = [
        (describe_run(entry["settings"]), entry.get("error", "not finished"))
        for name, entry in runs.items()
        if name not in finished
    ]
    return Results(manifest.get("title", folder.resolve().name), View.of(**manifest.get("view", {})), table, failures)


def _rows(folder: Path) -> list[dict[str, Any]]:
    if not (folder / RESULT).exists():
        return []
    run = Run(folder)
    settings = run.config["settings"]
    about = {name: _text(settings.get(name)) for name in SETTINGS}
    about |= {"reads": run.config["reads"], "run": folder.name, "seed": settings["seed"]}
    rows: dict[int, dict[str, Any]] = {}
    for domain, metric, value in run.metrics.itertuples(index=False):
        if not metric.startswith("loss_domain_"):  # a column for each domain; metrics.csv has them
            name = "inferred_changing" if metric == "model_changing" else metric
            rows.setdefault(domain, about | {"domain": domain})[name] = value
    return list(rows.values())


def _read_table(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_csv(path, dtype=dict.fromkeys(TEXT, str), keep_default_na=False, na_values=[""])
    except ValueError as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    for column in ("strategy", "stream", "run", "seed", "domain"):
        if column not in table:
            raise InputError(f"{path} has no column {column}, so it is not as a comparison wrote it")
    for column in TEXT:
        table[column] = table[column].fillna("").str.replace(GUARD, "", regex=True) if column in table else ""
    return table.rename(columns=lambda name: re.sub(GUARD, "", name))


def _text(value: Any) -> str:
    return " + ".join(value) if isinstance(value, list | tuple) else "" if value is None else str(value)
