"""Small runs, and plain autograd as an oracle."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

from ccrl_avalanche import Strategy, load_stream, pool, run
from ccrl_avalanche.cli.main import main
from ccrl_avalanche.common.machine import compiler_found
from ccrl_avalanche.compiled.releases import knows_pytorch
from ccrl_avalanche.models.vae import VAE
from ccrl_avalanche.runs.assembly import Assembly
from ccrl_avalanche.runs.plan import RunPlan

ROOT = Path(__file__).parents[1]
COMMAND = str(Path(sys.executable).with_name("ccrl-bench"))
STREAM = "mixed_gauss[rows=160,test_rows=40]"
IMAGES = "sprites[pixels=16,rows=16,test_rows=8]"
SMALL = {"domains": 3, "epochs": 2, "memory": 24, "batch_size": 64}
PLUGINS = ROOT / "tests" / "user_plugins.py"
FLAGS = ["--stream", STREAM, *(f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items())]
needs_compiler = pytest.mark.skipif(not (compiler_found() and knows_pytorch()), reason="no compiled step here")


def assembled(strategy, stream=STREAM, **settings):
    return Assembly(RunPlan(strategy, stream, **SMALL | settings))


def trained(strategy, **settings):
    made = assembled(strategy, **settings)
    while made.learned < made.settings.domains:
        made.learn_next()
    return made


def weights(strategy, **settings):
    return flat(trained(strategy, **settings).template.model.parameters())


def small_run(strategy="naive", stream=STREAM, **settings):
    return run(strategy, stream, **{"progress": False, "plots": False} | SMALL | settings)


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def scores(result):
    return {name: value for name, value in result.items() if not name.endswith("seconds")}


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def shared(model):
    return [model.encoder.flat, model.decoder.flat]


def bent_vae(domains=3):
    model = VAE(4, 4, 2)
    model.grow(domains)
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * (0.5 if parameter.ndim == 2 else 0.02)
    return model


def gradient(loss, model):
    return flat(torch.autograd.grad(loss, shared(model), retain_graph=True, materialize_grads=True))


def loss_with(model, x, domain, noise):
    return model.loss_terms(x, torch.stack(list(model.domains)), domain, noise).sum(1).mean()


def spy(**callbacks):
    """A plugin whose callbacks are functions of the template."""
    methods = {name: lambda self, template, call=call, **kwargs: call(template) for name, call in callbacks.items()}
    return type("Spy", (Strategy,), methods)()


def without_noise(made):
    """Make the loss a function of the rows alone, so that a test can compute it again."""
    made.template.model.noise = lambda x: torch.zeros(*x.shape[:-1], 4)
    return made


def sites(domains=5, rows=300, seed=100, **settings):
    """A table of four linear sensors in wild units, with a site and the true changing latents."""
    stream = load_stream(f"gauss[rows={rows},test_rows=8]", domains=domains, seed=seed, **settings)
    train, site = pool([domain.train for domain in stream])
    x = np.hstack([train.changing, train.invariant]) @ np.random.default_rng(0).normal(size=(4, 4))
    frame = pd.DataFrame(x * [1, 1e-3, 1e4, 1] + [0, 0, 1e6, -50], columns=list("abcd"))
    return frame.assign(site=[f"site {u}" for u in site]), train.changing
