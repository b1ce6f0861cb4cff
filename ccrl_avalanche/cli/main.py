"""The `ccrl-bench` command. Heavy imports wait inside the commands, so that help and usage errors are quick."""

import logging
import sys
from pathlib import Path
from typing import Any

import click

from ccrl_avalanche.cli import own_data
from ccrl_avalanche.cli.parsing import Commands, given, options_from
from ccrl_avalanche.common.startup import collect_rarely
from ccrl_avalanche.reports.view import View
from ccrl_avalanche.runs.settings import Settings

SPECS = "A strategy, stream or model is NAME, module:Class or file.py:Class, with options as in 'gem[margin=0.5]'."


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="ccrl-bench")
def main() -> None:
    """Compare continual-learning strategies on how well they identify the latent causes of data."""
    collect_rarely()
    log = logging.getLogger("ccrl_avalanche")
    log.setLevel(logging.INFO)
    log.handlers = [Notices()]


class Notices(logging.Handler):
    """Looks standard error up at each message: a progress bar replaces it, to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


@main.command(epilog=SPECS)
@options_from(Settings)
@click.option("--out", type=click.Path(path_type=Path), help="The run's folder. By default a new one under runs/.")
def run(out: Path | None, **options: Any) -> None:
    """Train one model on one stream, and score it after every domain."""
    from ccrl_avalanche.runs.plan import RunPlan

    plan = RunPlan(**given(options))  # most faults show here, before PyTorch loads

    from ccrl_avalanche.cli.tables import print_run
    from ccrl_avalanche.runs.runner import execute

    print_run(execute(plan, out))


@main.command(name="list", epilog=SPECS)
def list_() -> None:
    """Show the installed strategies, streams, models and selections, with their options."""
    from ccrl_avalanche.cli.tables import print_components

    print_components()


@main.command(epilog=SPECS)
@click.argument("strategy")
@click.option("--model", default="vae", show_default=True, help="The model to train with it.")
def check(strategy: str, model: str) -> None:
    """Hold a strategy to its declaration, its memory budget, determinism, and blindness to truth and test rows."""
    from ccrl_avalanche.runs.registry import Spec

    Spec.parse("strategy", strategy), Spec.parse("model", model)  # before PyTorch loads

    from ccrl_avalanche.cli.tables import print_findings
    from ccrl_avalanche.runs.contract import check

    findings = check(strategy, model)
    print_findings(findings)
    if any(finding.outcome == "failed" for finding in findings):
        raise SystemExit(1)


@main.command(epilog=SPECS)
@click.argument("suite", required=False)
@options_from(Settings, repeatable=True)
@click.option("--seeds", type=int, help="How many seeds, counted up from --seed.  [default: the suite's, or 5]")
@click.option("--jobs", type=int, help="Runs at once.  [default: one for each core; no limit with --slurm]")
@click.option("--slurm", is_flag=True, help="Submit the runs as SLURM job arrays, and wait for them.")
@click.option("--partition", help="SLURM partition.")
@click.option("--minutes", type=int, help="SLURM time limit of a run, after which it is requeued.  [default: 60]")
@click.option("--memory-gb", type=float, help="SLURM memory of a run, or 0 for the site's default.  [default: 4]")
@click.option("--gpus", type=int, help="SLURM GPUs of a run. It implies --device cuda.  [default: 1 for cuda]")
@click.option("--sbatch", multiple=True, metavar="KEY=VALUE", help="Any other sbatch option, as in account=lab.")
@click.option("--out", type=click.Path(path_type=Path), required=True, help="The comparison's folder.")
def compare(suite: str | None, slurm: bool, **options: Any) -> None:
    """Run a grid over seeds, and report on it.

    SUITE is a TOML file, or a name from `ccrl-bench list`. Here, repeating an option tries each of its
    values, as does 'ewc[strength=1|10]', and options win over the suite's. With `leaderboard`, a
    --strategy or --model is trained alone, and ranked beside the shipped results. Repeat the command to resume.
    """
    from ccrl_avalanche.cli.tables import print_comparison
    from ccrl_avalanche.sweeps.comparison import compare

    values = given(options)
    wanted = {
        name: values.pop(name) for name in ("partition", "minutes", "memory_gb", "gpus", "sbatch") if name in values
    }
    if wanted and not slurm:
        raise click.UsageError(f"--{next(iter(wanted)).replace('_', '-')} needs --slurm")
    if slurm:
        from ccrl_avalanche.sweeps.cluster import Slurm

        wanted["sbatch"] = {
            key: value or True for key, _, value in (s.partition("=") for s in wanted.get("sbatch", ()))
        }
        values["slurm"] = Slurm(**wanted)
    results = compare(suite, **values)
    print_comparison(results, values["out"])
    if results.failures:
        raise SystemExit(1)


@main.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@options_from(View)
def report(folder: Path, **options: Any) -> None:
    """Write a comparison's page, figures and tables again, with no training."""
    from ccrl_avalanche.cli.tables import print_comparison
    from ccrl_avalanche.sweeps.comparison import report

    print_comparison(report(folder, **given(options)), folder)


for command in own_data.COMMANDS:
    main.add_command(command)
