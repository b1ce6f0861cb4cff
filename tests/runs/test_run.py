import json
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from avalanche.evaluation.metrics import MinibatchLoss
from avalanche.logging import InteractiveLogger, TextLogger
from helpers import FLAGS, STREAM, cli, flat, scores, sites, small_run, spy, trained, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ccrl_avalanche import InputError, TrainingError, load_run, load_stream, pool, score
from ccrl_avalanche.common.files import locked
from ccrl_avalanche.models.vae import VAE
from ccrl_avalanche.training.progress import seconds_left
from ccrl_strategies.gem import GEM


def test_the_command_writes_a_folder_that_agrees_with_itself_and_with_python(tmp_path):
    result = cli("run", "--strategy", "gem", *FLAGS, "--out", "a")
    run = load_run("a")
    assert result.exit_code == 0 and "\x1b" not in result.output and "domain 2/3" in result.stderr
    assert f"{run['mcc_within']:.3f}   {run['floor_mcc_within']:.3f}" in result.stdout
    assert scores(run) == scores(small_run("gem"))
    assert (run.config["format"], run.config["versions"]["torch"]) == (2, torch.__version__.partition("+")[0])
    assert (run["stored_rows"], run["stored_bytes"]) == (72, 72 * (4 * 4 + 8))
    assert all((tmp_path / "a" / f"{name}.png").read_bytes().startswith(b"\x89PNG") for name in ("mcc", "scatter"))

    test, domain = pool([d.test for d in load_stream(STREAM, domains=3)])
    np.testing.assert_array_equal(run.latents["true"], test.changing)
    np.testing.assert_array_equal(run.latents["domain"], domain)
    np.testing.assert_array_equal(run.encode(test.x)[:, :2], run.latents["estimated"])
    assert score(**run.latents, observed=test.x).items() <= run.result.items()

    table = run.metrics.pivot(index="domain", columns="metric", values="value")
    assert table.loc[3].to_dict() == run.result
    rises = [table.loc[3, f"loss_domain_{t}"] - table.loc[t, f"loss_domain_{t}"] for t in (1, 2)]
    assert run["forgetting"] == pytest.approx(np.mean(rises))
    events = EventAccumulator(str(tmp_path / "a" / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("mcc")] == pytest.approx(table["mcc"].tolist())


def test_the_loss_on_a_domain_is_the_models_mean_loss_on_its_test_rows():
    run = small_run(stream="gauss[rows=160,test_rows=4000]", epochs=10)
    x = torch.tensor(load_stream("gauss[rows=160,test_rows=4000]")[1].test.x).float()
    assert run["loss_domain_2"] == pytest.approx(run.model(x, torch.ones(4000).long()).sum(1).mean().item(), rel=0.03)


def test_the_seed_alone_sets_the_numbers_and_the_callers_generators_are_untouched():
    first = small_run("replay", out="a")
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.manual_seed(5).get_state().tolist()
    assert scores(small_run("replay", out="b")) == scores(first)
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    other = small_run("replay", init_seed=1)
    assert other["mcc"] != first["mcc"] and other["floor_mcc"] == first["floor_mcc"]


@pytest.mark.parametrize("strategy", ["gem", "joint", "gdumb"])
def test_scoring_never_changes_training(strategy):
    for settings in ({}, {"score_at": [3]}, {"score_domains": 5}):
        assert torch.equal(flat(small_run(strategy, **settings).model.parameters()), weights(strategy))


def test_a_longer_run_passes_through_the_shorter_one():
    longer = small_run("gem").metrics.query("domain == 2").set_index("metric")["value"]
    assert scores(longer.drop("mcc_within_domain_3").to_dict()) == scores(small_run("gem", domains=2))


def test_no_plugin_sees_test_rows_or_mcc():
    calls = []
    plugin = spy(before_eval=calls.append, after_training=lambda t: calls.extend(t.evaluator.get_last_metrics()))
    small_run(plugin)
    assert calls and all(name.startswith("Loss_") and "/train_phase/" in name for name in calls)


@pytest.mark.parametrize(
    ("settings", "columns"), [({"model_changing": k}, k) for k in (0, 1, 4)] + [({"changing": 0}, 0)]
)
def test_the_model_may_assume_any_number_of_changing_latents(settings, columns):
    run = small_run("gem", plots=True, **settings)
    assert run.latents["estimated"].shape[1] == columns == 4 - run.latents["estimated_invariant"].shape[1]
    assert ("mcc" in run) == ("changing" not in settings)


def test_other_avalanche_loggers_can_be_added(tmp_path, capsys):
    with (tmp_path / "log").open("w") as file:
        small_run(loggers=[TextLogger(file), InteractiveLogger()])
    assert (tmp_path / "log").read_text().count("\tmcc_within = ") == 3
    assert "Loss_Epoch" in capsys.readouterr().out


def test_time_left_allows_for_domains_that_grow_slower():
    assert seconds_left([1, 2, 3], elapsed=2, share=0.5, remaining=2) == pytest.approx(2 + 5 + 6)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--strategy", "gme"], "Did you mean gem?"),
        (["--strategy", "gem[margn=1]"], "Did you mean margin? Known: memory, margin"),
        (["--strategy", "gem[margin=-1]"], "margin=-1: should be greater than or equal to 0"),
        (["--strategy", "gem[margin=nan]"], "finite"),
        (["--strategy", "gem[margin"], "NAME[key=value"),
        (["--strategy", "gem[margin=1,margin=2]"], "each option once"),
        (["--strategy", "absent.py:Mine"], "cannot import absent.py"),
        (["--strategy", "absent:Mine"], "No module named 'absent'"),
        (["--stream", "mixed-gauss"], "Did you mean mixed_gauss?"),
        (["--stream", "gauss[latents=8]"], "set by the run"),
        (["--stream", "gauss[schedule=1]"], "each of the 2 changing latents"),
        (["--stream", "gauss[rows=999999999]"], "limit"),
        (["--changing", "5"], "changing=5 is more than the 4 latents"),
        (["--model-changing", "5"], "cannot have 5 changing"),
        (["--model-changing", "auto"], "cannot infer"),
        (["--model-changing", "many"], "valid integer"),
        (["--domains", "0"], "domains=0"),
        (["--domains", "100000"], "less than or equal to 1000"),
        (["--epochs", "2.5"], "epochs=2.5"),
        (["--seed", "-1"], "seed=-1"),
        (["--device", "cuda:99"], "GPUs"),
        (["--score-at", "7"], "past the last"),
        (["--out", "/dev/null/run"], "cannot write to the folder /dev/null/run"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(flags, cause, tmp_path):
    result = cli("run", "--strategy", "naive", *FLAGS, *flags)
    assert result.exit_code == 1 and len(result.output.splitlines()) == 1 and cause in result.output
    assert not list(tmp_path.iterdir())


def test_a_folder_that_holds_anything_else_is_never_overwritten(tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    first = small_run(out="a")
    (tmp_path / "b").mkdir()
    (tmp_path / "b" / "metrics.csv").write_text("mine")
    before = contents()
    with pytest.raises(InputError, match=r"another run \(it differs in seed\)"):
        small_run(out="a", seed=1)
    with pytest.raises(InputError, match="not empty"):
        small_run(out="b")
    with locked(tmp_path / "a"), pytest.raises(InputError, match="another process"):
        small_run(out="a")
    assert small_run(out="a").result == first.result
    assert contents() == before


def test_a_run_of_python_objects_is_never_taken_for_another():
    plugin = GEM(8)
    small_run(plugin, out="a")
    with pytest.raises(InputError, match="another run"):
        small_run(GEM(16), out="a")
    with pytest.raises(InputError, match="state of an earlier run"):
        small_run(plugin)


def test_a_non_finite_loss_names_the_domain_and_step_and_leaves_no_result(tmp_path):
    def spoil(template):
        if template.clock.train_iterations == 9:
            template.loss = template.loss * torch.inf

    with pytest.raises(TrainingError, match="inf at domain 2, step 4"):
        small_run(spy(before_backward=spoil), out="a")
    with pytest.raises(InputError, match="unfinished"):
        load_run("a")
    result = cli("run", "--strategy", "gem", *FLAGS, "--learning-rate", "1e6")
    assert result.exit_code == 1 and "at domain 1, step 2" in result.output


def test_loading_a_run_never_imports_what_its_config_names(tmp_path):
    run = small_run(out="a")
    (tmp_path / "trap.py").write_text("open('sprung', 'w')")
    run.config["settings"]["model"] = "trap.py:Model"
    (tmp_path / "a" / "config.json").write_text(json.dumps(run.config))
    with pytest.raises(InputError, match="model_class"):
        load_run("a").encode(np.zeros((1, 4)))
    assert load_run("a", model_class=VAE).encode(np.zeros((1, 4))).shape == (1, 4)
    assert not (tmp_path / "sprung").exists()


def test_list_shows_names_options_and_bounds():
    output = cli("list").output
    assert all(word in output for word in ("generative_replay", "margin=0", "leaky, smooth, coupling", "beta=0.1"))
    assert output.count("a bound") == 2 and "figure4" in output


def test_a_metric_that_a_plugin_adds_sees_every_step():
    steps = []
    add = spy(
        before_training=lambda t: t.evaluator.metrics.append(MinibatchLoss()),
        after_training_iteration=lambda t: steps.append(t.loss.item()),
    )
    logged = trained(add, domains=1).template.evaluator.get_last_metrics()
    assert logged["Loss_MB/train_phase/train_stream/Task000"] == pytest.approx(steps[-1])


def test_help_and_usage_errors_load_no_torch():
    script = (
        "import sys; from click.testing import CliRunner; from ccrl_avalanche.cli.main import main\n"
        "for line in ('--help', 'run --help', 'compare --help', 'run', 'run --strategy gme --stream gauss',\n"
        "             'check gme', 'inspect absent', 'fit absent.csv --out m', 'compare --strategy gme --out c'):\n"
        "    print(CliRunner().invoke(main, line).exit_code, end=' ')\n"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0 0 0 2 1 1 2 2 1 False\n"


OWN_MODEL = """
import math, torch
from ccrl_avalanche import LatentModel

class Mine(LatentModel):
    def __init__(self, observations, latents, changing, bend: type = torch.nn.Tanh, squash=torch.sigmoid,
                 sizes=(3, 3), limit: float = math.inf, spare: int = None, dtype=torch.float32, gain=1):
        super().__init__(observations, latents, changing)
        assert type(sizes) is tuple
        self.inner = torch.nn.Sequential(torch.nn.Linear(observations, latents, dtype=dtype), bend())
        self.outer = lambda z: squash(z).clamp(max=limit) * gain * sum(sizes)

    def encode(self, x):
        return self.outer(self.inner(x))

    def loss_terms(self, x, own, index, noise):
        return (self.encode(x) + own[index] - x).square().sum(1, keepdim=True)
"""


def encodes_as_it_did(run):
    x = pool([domain.test for domain in load_stream(STREAM, domains=3)])[0].x
    return np.array_equal(run.encode(x)[:, :2], run.latents["estimated"])


@pytest.mark.parametrize("model", [VAE, VAE(4, 4, 2, hidden=5), "ccrl_avalanche.models.vae:VAE[hidden=5]"], ids=type)
def test_a_run_encodes_however_its_model_was_given(model):
    assert encodes_as_it_did(small_run(model=model, out="a"))
    assert isinstance(model, VAE) or encodes_as_it_did(load_run("a"))


@pytest.mark.parametrize("options", ["", "[sizes=(1,2,4),limit=0.6]"])
def test_a_model_loads_again_whatever_its_defaults_are_or_have_become(options, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_MODEL)
    assert encodes_as_it_did(small_run(model=f"mine.py:Mine{options}", out="a"))
    exec(OWN_MODEL.replace("gain=1", "gain=2"), edited := {})
    assert encodes_as_it_did(load_run("a", model_class=edited["Mine"]))


def test_what_gives_a_users_rows_away_is_for_its_owner_alone():
    frame, truth = sites(domains=2, rows=80)
    frame.assign(z=truth[:, 0]).to_csv("a.csv", index=False)
    run = small_run(stream="files", data="a.csv", domain="site", truth="z", domains=2, epochs=1, plots=True)
    private = {file.name for file in run.folder.glob("*.*") if not file.stat().st_mode & 0o077}
    assert private >= {"latents.npz", "scatter.png", "checkpoint.safetensors"}
