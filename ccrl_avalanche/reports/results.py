"""A comparison's results as one table: a row for each run and number of domains, a column for each figure."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.files import as_cell_text, read_json
from ccrl_avalanche.common.formats import FORMAT, require_format
from ccrl_avalanche.reports.view import View
from ccrl_avalanche.runs.folder import RESULT, Run
from ccrl_avalanche.runs.settings import FILES, Settings

MANIFEST, TABLE, RUNS = "comparison.json", "results.csv", "runs"
PUBLISHED = "published.csv"
"""A copy of the results that came with the suite, beside which this comparison's own runs are ranked."""
PAGE, LATEX, FIGURES = "report.html", "table.tex", "figures"
SETTINGS = [name for name in Settings.model_fields if name not in ("score_at", "seed")]
TEXT = [*SETTINGS, "reads", "run"]
OPTION = re.compile(r"(strategy|stream|model|selection)\.\w+")
"""The column of a component's option, such as strategy.strength."""
GUARD = r"^'(?=[=+\-@\t\r])"
"""The apostrophe that `as_cell_text` adds."""
EARLIER = (
    "An earlier release scored these runs. Its mcc_within used the pairs of the pooled mcc, and can be too low. "
    "Its seconds for a strategy that restarts add up every fit that was scored."
)
SHIPPED = "Some rows are the results that came with the suite. Their seconds are those of another machine."


@dataclass(frozen=True)
class Results:
    """What `compare` and `report` return."""

    title: str
    view: View
    table: pd.DataFrame
    """Settings as text, then `seed`, `domain` (how many were learned) and the figures."""
    failures: list[tuple[str, str]]
    """Each run without a result, and why."""
    notes: tuple[str, ...] = ()
    """What a reader should know of where the rows came from."""

    @property
    def options(self) -> list[str]:
        """The columns that hold the options which the comparison's grids named."""
        return list(filter(OPTION.fullmatch, self.table.columns))

    @property
    def metrics(self) -> list[str]:
        """The columns that hold figures."""
        return [name for name in self.table if name not in (*TEXT, *self.options, "seed", "domain")]

    def csv(self) -> str:
        words = [*TEXT, *self.table[self.options].select_dtypes(exclude="number")]
        safe = self.table.assign(**{name: as_cell_text(self.table[name].fillna("").astype(str)) for name in words})
        return safe.to_csv(index=False, header=list(as_cell_text(pd.Series(safe.columns))), float_format="%.7g")


def describe_run(settings: Mapping[str, Any]) -> str:
    """The strategy and stream, and every other setting that is not its default."""
    odd = [
        f"{name}={value}"
        for name, value in settings.items()
        if name in SETTINGS[2:] and name not in FILES and value not in (None, Settings.model_fields[name].default)
    ]
    return ", ".join([f"{_text(settings['strategy'])} on {settings['stream']}", *odd, f"seed {settings['seed']}"])


def read_manifest(folder: Path) -> dict[str, Any]:
    """`runs` lists each run's folder `name` and `settings`, and its `error` if it failed."""
    manifest: Any = read_json(folder / MANIFEST) if (folder / MANIFEST).exists() else {"format": FORMAT, "runs": []}
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int) or "runs" not in manifest:
        raise InputError(f"{folder / MANIFEST} does not describe a comparison")
    require_format(folder, manifest["format"])
    if manifest["format"] == 1:  # it listed each folder once, by name
        manifest["runs"] = [{"name": name, **entry} for name, entry in manifest["runs"].items()]
    return manifest


def is_finished(folder: Path, name: str) -> bool:
    return (folder / RUNS / Path(name).name / RESULT).exists()


def rows_without_runs(folder: Path) -> pd.DataFrame:
    """The rows of `results.csv` whose run folders are gone. They are all that is left of those runs."""
    runs = read_manifest(folder)["runs"]
    if not (folder / TABLE).exists() or (runs and all(is_finished(folder, entry["name"]) for entry in runs)):
        return pd.DataFrame(columns=[*TEXT, "seed", "domain"])
    table = _read_table(folder / TABLE)
    names = set(table["run"]) - set(_read_table(folder / PUBLISHED)["run"] if (folder / PUBLISHED).exists() else ())
    return table[table["run"].isin([name for name in names if not is_finished(folder, name)])]


def load_results(folder: Path) -> Results:
    """Each run from its folder if that is there, and otherwise from `results.csv`."""
    manifest, table = read_manifest(folder), rows_without_runs(folder)
    runs = manifest["runs"]
    if not runs:
        if not (folder / TABLE).exists():
            raise InputError(f"{folder} holds no comparison: it has neither {MANIFEST} nor {TABLE}")
        table = _read_table(folder / TABLE)
    elif rows := [row for entry in runs if is_finished(folder, entry["name"]) for row in _rows(folder, entry)]:
        table = pd.concat([pd.DataFrame(rows), table], ignore_index=True) if len(table) else pd.DataFrame(rows)
    listed = set(table["run"])
    failures = [(describe_run(e["settings"]), e.get("error", "not finished")) for e in runs if e["name"] not in listed]
    notes = [EARLIER] if manifest["format"] == 1 and "mcc_within" in table else []
    if runs and (folder / PUBLISHED).exists():
        table = _beside_published(table, _read_table(folder / PUBLISHED))
        notes.append(SHIPPED)
    title, view = manifest.get("title", folder.resolve().name), View.of(**manifest.get("view", {}))
    return Results(title, view, table, failures, tuple(notes))


def _beside_published(table: pd.DataFrame, published: pd.DataFrame) -> pd.DataFrame:
    """A run that was made here too takes the place of the published one."""
    ours, theirs = (pd.MultiIndex.from_frame(rows[[*SETTINGS, "seed"]]) for rows in (table, published))
    return pd.concat([published[~theirs.isin(ours)], table], ignore_index=True) if len(table) else published


def _rows(folder: Path, entry: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Under this comparison's settings. Those in the run's folder may be another spelling of them."""
    run, settings = Run(folder / RUNS / Path(entry["name"]).name), entry["settings"]
    about = {name: _text(settings.get(name)) for name in SETTINGS}
    about |= entry.get("options", {})
    about |= {"reads": run.config["reads"], "run": entry["name"], "seed": settings["seed"]}
    rows: dict[int, dict[str, Any]] = {}
    for domain, metric, value in run.metrics.itertuples(index=False):
        if not metric.startswith("loss_domain_"):  # a column for each domain; metrics.csv has them
            name = "inferred_changing" if metric == "model_changing" else metric
            rows.setdefault(domain, about | {"domain": domain}).setdefault(name, value)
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
    for column in filter(OPTION.fullmatch, table.select_dtypes(exclude=["number", "bool"])):
        table[column] = table[column].str.replace(GUARD, "", regex=True)
    return table.rename(columns=lambda name: re.sub(GUARD, "", name))


def _text(value: Any) -> str:
    return " + ".join(value) if isinstance(value, list | tuple) else "" if value is None else str(value)
