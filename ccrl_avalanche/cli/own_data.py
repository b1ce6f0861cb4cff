"""The commands for people's own data."""

import json
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ccrl_avalanche.cli.parsing import given, options_from
from ccrl_avalanche.ica.options import BatchSettings, FitSettings, WindowSettings

DRIFTED = 3
"""The exit code of `drift` for new rows. An error gives 1, and a wrong option 2."""

FILE = click.Path(exists=True, path_type=Path)
model_argument = click.argument("model", type=click.Path(exists=True, file_okay=False, path_type=Path))
files_argument = click.argument("files", metavar="FILE|FOLDER...", nargs=-1, required=True, type=FILE)


@click.command()
@files_argument
@options_from(FitSettings)
@click.option("--out", metavar="MODEL", type=click.Path(path_type=Path), required=True, help="The model's new folder.")
def fit(files: tuple[Path, ...], out: Path, **options: Any) -> None:
    """Learn the factors behind tables, such as CSV or Excel files, or behind folders of PNG or JPEG images.

    A file or a folder is one domain, unless --domain or --window splits it.
    """
    FitSettings.of(**given(options))  # before PyTorch loads

    from ccrl_avalanche.ica.commands import fit

    _describe(_shown(fit, *files, out=out, **given(options)), out)


@click.command()
@model_argument
@files_argument
@click.option("--domain", metavar="COLUMN", help="Splits these files. By default, the column given to fit.")
@click.option("--label", metavar="NAME", help="Put all these rows in the domain of this name.")
@click.option("--skip-incomplete", is_flag=True, help=FitSettings.model_fields["skip_incomplete"].description)
@click.option("--replace", is_flag=True, help="These files take the place of their domains' earlier rows.")
@click.option("--force", is_flag=True, help="Learn rows that look like a fault, another source's, or corrections.")
@options_from(WindowSettings)
def update(model: Path, files: tuple[Path, ...], **options: Any) -> None:
    """Refine a model with more files. Rows that it already has are skipped, and new rows of a known domain join it."""
    from ccrl_avalanche.ica.commands import update

    _describe(_shown(update, model, *files, **given(options)), model)


@click.command()
@model_argument
@click.argument("old")
@click.argument("new")
def rename(model: Path, old: str, new: str) -> None:
    """Give a model's domain another name."""
    from ccrl_avalanche.ica.commands import rename_domain

    rename_domain(model, old, new)
    click.echo(f"The domain {old} is now {new}.")


@click.command()
@model_argument
@click.argument("latent")
@click.argument("name")
def name(model: Path, latent: str, name: str) -> None:
    """Give a changing latent a name, which follows it through updates."""
    from ccrl_avalanche.ica.commands import name_latent

    name_latent(model, latent, name)
    click.echo(f"The latent {latent} is now {name.strip()}.")


@click.command()
@model_argument
@click.argument("domains", metavar="DOMAIN...", nargs=-1, required=True)
def remove(model: Path, domains: tuple[str, ...]) -> None:
    """Delete domains from a model, with their remembered rows, and refit. It cannot be undone."""
    from ccrl_avalanche.ica.commands import remove_domain

    _describe(_shown(remove_domain, model, *domains), model)


@click.command()
@model_argument
def undo(model: Path) -> None:
    """Put a model back as it was before its last update or rename."""
    from ccrl_avalanche.ica.commands import undo

    _describe(undo(model), model)


@click.command()
@model_argument
@click.argument("file", metavar="FILE|FOLDER", type=FILE)
@click.option("--keep", metavar="A,B", default="", help="Columns to carry through, such as identifiers.")
@click.option("--skip-incomplete", is_flag=True, help="Give rows with a missing or infinite value empty latents.")
@click.option("--flag", is_flag=True, help="Add a column that marks rows far outside what the model has seen.")
@click.option("--like", metavar="DOMAIN", help="Write the measurements as they would have been in this domain.")
@options_from(BatchSettings)
@click.option("--out", metavar="FILE.csv", type=click.Path(dir_okay=False, path_type=Path), required=True)
def transform(model: Path, file: Path, out: Path, **options: Any) -> None:
    """Write every row's latents, in order: changing_1 onwards, then invariant_1 onwards. Or align the rows."""
    from ccrl_avalanche.ica.transforming import transform

    click.echo(f"Wrote {_shown(transform, model, file, out=out, **given(options)):,} rows to {out}")


@click.command()
@model_argument
@click.option(
    "--out", metavar="FILE.html", type=click.Path(dir_okay=False, path_type=Path), help="Where the page goes."
)
def inspect(model: Path, out: Path | None) -> None:
    """Say whether to believe a model, in the terminal and as a page in its folder."""
    from ccrl_avalanche.cli.tables import print_diagnosis
    from ccrl_avalanche.ica.commands import inspect
    from ccrl_avalanche.ica.outputs import PAGE

    print_diagnosis(_shown(inspect, model, out=out), out or model / PAGE)


@click.command()
@model_argument
@files_argument
@click.option("--since", metavar="DOMAIN", help="Measure the moves from this domain. By default, from the nearest.")
@options_from(BatchSettings)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--out", metavar="FILE.html", type=click.Path(dir_okay=False, path_type=Path), help="Also write a page.")
def drift(model: Path, files: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Say whether new rows are unlike every known domain, what moved, and which sensor is at fault.

    The model is not changed. The exit code is 3 if any batch is new, 0 if none is, and 1 or 2 for an error.
    """
    from ccrl_avalanche.ica.drift_command import drift

    found = _shown(drift, model, *files, **given(options))
    is_new = any(one.is_new for one in found.values())
    if as_json:
        batches = [{"batch": label} | one.as_dict() for label, one in found.items()]
        click.echo(json.dumps({"is_new": is_new, "batches": batches}, indent=2, allow_nan=False))
    else:
        for label, one in found.items():
            click.echo("\n  ".join([f"{label} ({one.rows:,} rows)", *one.sentences, *one.cautions]))
        if options["out"]:
            click.echo(f"The page is {options['out']}")
    if is_new:
        raise SystemExit(DRIFTED)


COMMANDS = (fit, update, rename, name, remove, undo, transform, inspect, drift)


def _shown[T](job: Callable[..., T], *arguments: Any, **options: Any) -> T:
    from ccrl_avalanche.common.progress import shown

    with shown():
        return job(*arguments, **options)


def _describe(model: Any, folder: Path) -> None:
    rows, domains = sum(model.domains_.values()), len(model.domains_)
    click.echo(f"{model.n_changing_} of {model.n_latents_} latents change. Domains: {domains}. Rows: {rows:,}.")
    click.echo(f"Steps: {'; '.join(model.steps_.values())}.")
    click.echo(f"The model is in {folder}. For the checks in full: ccrl-bench inspect {shlex.quote(str(folder))}")
    click.echo(model.diagnose(refit=False).verdict)
