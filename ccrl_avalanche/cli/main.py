"""The `ccrl-bench` command. Heavy imports wait inside the commands, so that help and usage errors are quick."""

import logging
import sys
from pathlib import Path
from typing import Any

import click

from ccrl_avalanche.cli.parsing import Commands, given, settings_options

SPECS = "A strategy, stream or model is NAME, module:Class or file.py:Class, with options as in 'gem[margin=0.5]'."


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="ccrl-bench")
def main() -> None:
    """Compare continual-learning strategies on how well they identify the latent causes of data."""
    log = logging.getLogger("ccrl_avalanche")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [Notices()], False


class Notices(logging.Handler):
    """Looks standard error up at each message: a progress bar replaces it, to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


@main.command(epilog=SPECS)
@settings_options()
@click.option("--out", type=click.Path(path_type=Path), help="The run's folder. By default a new one under runs/.")
def run(out: Path | None, **options: Any) -> None:
    """Train one model on one stream, and score it after every domain."""
    from ccrl_avalanche.experiments.job import Job

    Job(**given(options))  # most faults show here, before PyTorch loads

    from ccrl_avalanche.cli.tables import print_run
    from ccrl_avalanche.experiments.runner import run

    print_run(run(**given(options), out=out))


@main.command(name="list", epilog=SPECS)
def list_() -> None:
    """Show the installed strategies, streams and models, with their options."""
    from ccrl_avalanche.cli.tables import print_components

    print_components()


@main.command(epilog=SPECS)
@click.argument("strategy")
@click.option("--model", default="vae", show_default=True, help="The model to train with it.")
def check(strategy: str, model: str) -> None:
    """Hold a strategy to its declaration, its memory budget, determinism, and blindness to truth and test rows."""
    from ccrl_avalanche.cli.tables import print_findings
    from ccrl_avalanche.experiments.contract import check

    findings = check(strategy, model)
    print_findings(findings)
    if any(finding.outcome == "failed" for finding in findings):
        raise SystemExit(1)
