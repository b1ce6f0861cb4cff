"""The baseline: the paper's model and settings on unmodified Avalanche and nflows, as their docs would have it."""

import time
from collections.abc import Callable
from typing import Any

import torch
from avalanche.logging import BaseLogger
from avalanche.models import MultiTaskModule
from avalanche.training import Naive
from avalanche.training.plugins import AGEMPlugin, EvaluationPlugin, EWCPlugin, GEMPlugin, ReplayPlugin
from nflows.transforms import PiecewiseRationalQuadraticCDF
from torch import Tensor, nn

from ccrl_avalanche.models.base import Criterion
from ccrl_avalanche.runs.plan import load_stream
from ccrl_avalanche.training.experiences import as_benchmark

PLUGINS: dict[str, Callable[[], list[Any]]] = {
    "naive": list,
    "gem": lambda: [GEMPlugin(patterns_per_experience=256, memory_strength=0)],
    "agem": lambda: [AGEMPlugin(patterns_per_experience=256, sample_size=256)],
    "ewc": lambda: [EWCPlugin(ewc_lambda=1)],
    "replay": lambda: [ReplayPlugin(mem_size=2048)],
}


def table_a1(inputs: int, outputs: int) -> nn.Sequential:
    middle = [layer for _ in range(4) for layer in (nn.Linear(32, 32), nn.LeakyReLU(0.2))]
    network = nn.Sequential(nn.Linear(inputs, 32), *middle, nn.LeakyReLU(0.2), nn.Linear(32, outputs))
    for layer in network:
        if isinstance(layer, nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
    return network


class StockVAE(MultiTaskModule):
    """Written apart from our VAE, so it is also the oracle for it."""

    def __init__(self, latents: int = 4, changing: int = 2) -> None:
        super().__init__()
        self.changing = changing
        self.encoder, self.decoder = table_a1(latents, 2 * latents), table_a1(latents, latents)
        self.splines = nn.ModuleList()

    def adaptation(self, experience: Any) -> None:
        while self.training and len(self.splines) <= max(experience.task_labels):
            spline = PiecewiseRationalQuadraticCDF([self.changing], 8, "linear", tail_bound=5, identity_init=True)
            self.splines.append(spline)

    def forward(self, x: Tensor, task_labels: Tensor) -> Tensor:
        k = self.changing
        mean, log_variance = self.encoder(x).chunk(2, 1)
        z = mean + torch.randn(mean.shape) * torch.exp(log_variance / 2)
        prior = torch.zeros(len(x))
        for domain in task_labels.unique().tolist():
            rows = task_labels == domain
            base, log_det = self.splines[domain](z[rows, :k])
            prior[rows] = (base**2).sum(1) / 2 - log_det
        changing_kl = prior - (1 + log_variance[:, :k]).sum(1) / 2
        invariant_kl = (mean[:, k:] ** 2 + log_variance[:, k:].exp() - 1 - log_variance[:, k:]).sum(1) / 2
        return torch.stack([((x - self.decoder(z)) ** 2).sum(1) / 2, 0.1 * invariant_kl, 0.1 * changing_kl], 1)


def train(strategy: str, seed: int, epochs: int, domains: int, **shape: int) -> dict[str, float]:
    """Train with no evaluation and no logging, and return the seconds and steps that it took."""
    torch.manual_seed(seed)
    model, benchmark = StockVAE(**shape), as_benchmark(load_stream("mixed_gauss", seed=seed, domains=domains, **shape))
    template = Naive(
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), 0.002),
        criterion=Criterion(),
        train_mb_size=256,
        train_epochs=epochs,
        plugins=PLUGINS[strategy](),
        evaluator=EvaluationPlugin(loggers=[BaseLogger()]),
    )
    start = time.perf_counter()
    for experience in benchmark.train_stream:
        template.train(experience)
    return {"seconds": time.perf_counter() - start, "steps": template.clock.train_iterations}
