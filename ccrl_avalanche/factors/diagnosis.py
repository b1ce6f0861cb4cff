"""Whether to believe a fitted model, judged without true latents."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.utils.validation import _check_feature_names_in

from ccrl_avalanche.evaluation.scores import recovery
from ccrl_avalanche.evaluation.stage import Stage
from ccrl_avalanche.factors.encoder import Encoder
from ccrl_avalanche.factors.estimator import ContinualICA
from ccrl_avalanche.fitting.sample import Split
from ccrl_avalanche.models.flow.model import Flow
from ccrl_avalanche.training.seeding import seeded
from ccrl_avalanche.training.threads import using_threads

REPEATS = 3
AGREED = 0.9
LEAST_CHANGE = 0.03
DRIVERS = 3


@dataclass(frozen=True)
class Latent:
    name: str
    drivers: list[tuple[str, float]]
    """The columns that correlate with it most, inside domains."""
    distinct: int | None = None
    change: float | None = None
    """Nats that a held-out row gains from its own domain's mean and spread."""
    agreement: float | None = None
    """The median, over independent fits, of its `mcc_within` with their nearest latent."""
    changes: bool = False

    @property
    def verdict(self) -> str:
        if self.distinct is None:
            return "invariant: not identifiable"
        if self.agreement is None:
            return "not checked"
        if not self.changes:
            return "no more change than chance"
        return "reproducible" if self.agreement >= AGREED else "differs between fits"


@dataclass(frozen=True)
class Diagnosis:
    verdict: str
    stage: str
    needs: list[str]
    control: str
    latents: list[Latent]

    def table(self) -> list[list[str]]:
        rows = [["latent", "verdict", "agreement", "change (nats)", "distributions", "moves with"]]
        for one in self.latents:
            figures = ["" if value is None else f"{value:.2f}" for value in (one.agreement, one.change)]
            drivers = ", ".join(f"{column} ({correlation:+.2f})" for column, correlation in one.drivers)
            rows.append([one.name, one.verdict, *figures, str(one.distinct or ""), drivers])
        return rows


def diagnose(model: ContinualICA) -> Diagnosis:
    """With the model's memory, this fits again four times: thrice from new starts, and once with shuffled labels."""
    changing, summary, columns = model.n_changing_, model.summary_, _check_feature_names_in(model)
    latents = [
        Latent(name, [(columns[i], row[i]) for i in np.argsort(-np.abs(row))[:DRIVERS] if row[i]])
        for name, row in zip(model.get_feature_names_out(), summary["drivers"], strict=True)
    ]
    latents[:changing] = [
        replace(one, distinct=count) for one, count in zip(latents, summary["distinct"], strict=False)
    ]
    stage, control = Stage(summary["stage"]), ""
    if len(model.domains_) < 2 or changing == 0:
        verdict = "Nothing was identified: " + (
            "no latent changes." if len(model.domains_) > 1 else "there is one domain."
        )
    elif model.memory_ is None:
        verdict = "Not checked: independent fits and the control need the model's memory file."
    else:
        chance, latents[:changing] = _checked(model, latents[:changing])
        control = f"With the domain labels shuffled, a new fit finds a change of at most {chance:.2f} nats a row."
        stage = stage if all(one.changes for one in latents[:changing]) else Stage.NONE
        verdict = _verdict(latents[:changing], stage)
    if model.encoder_.shifts is not None:
        control = f"{control} {DENOISED}".strip()
    return Diagnosis(verdict, STAGES[stage], _needs(stage, latents[:changing], len(model.domains_)), control, latents)


DENOISED = (
    "Each domain appears to shift one latent, seen through noise. The latents are posterior means under that model, "
    "so they can correlate inside a domain."
)
STAGES = {
    Stage.NONE: "none. The domains are not seen to meet the conditions for identifying anything.",
    Stage.SUBSPACE: "subspace. The conditions are met for the changing latents as a group; each may mix the others.",
    Stage.COMPONENT_WISE: "component-wise. The conditions are met for each changing latent, up to a monotone curve.",
}


def _verdict(latents: Sequence[Latent], stage: Stage) -> str:
    if not any(one.changes for one in latents):
        return "Nothing was identified: no latent changes more than it does under shuffled labels."
    sound = sum(one.verdict == "reproducible" for one in latents)
    count = f"{sound} of {len(latents)} changing latents pass the control and come back in independent fits"
    if sound < len(latents):
        return f"{count}. Do not interpret the others."
    if stage == Stage.COMPONENT_WISE:
        return f"{count}, and the theory's conditions are met."
    return f"{count}, but the theory does not yet vouch for each one alone."


def _needs(stage: Stage, latents: Sequence[Latent], domains: int) -> list[str]:
    count = len(latents)
    if not any(one.changes or one.agreement is None for one in latents) or domains < 2:
        return ["Domains that differ from these: at least 2n + 1 in all, for n changing latents."]
    if stage == Stage.COMPONENT_WISE:
        return []
    goals = {"the subspace": count + 1} if stage == Stage.NONE else {}
    goals |= {"each latent": 2 * count + 1} if count > 1 else {}
    needs = [
        f"At least {n - domains} more, {n} in all, to identify {what}." for what, n in goals.items() if n > domains
    ]
    if rare := [one.name for one in latents if (one.distinct or 0) < 3 and count > 1]:
        needs.append(f"Some with new distributions of {', '.join(rare)}: each latent needs three.")
    return needs or ["There are enough in number, but too alike. Add some that change spreads as well as means."]


@torch.no_grad()
def _checked(model: ContinualICA, latents: Sequence[Latent]) -> tuple[float, list[Latent]]:
    assert model.memory_ is not None
    domains = [model.standardised(rows) for rows in model.memory_.values()]
    x = torch.cat([torch.cat(domain) for domain in domains])
    labels = np.repeat(np.arange(len(domains)), [sum(map(len, domain)) for domain in domains])

    def fitted(rows: Sequence[Split]) -> Encoder:
        flow = Flow(x.shape[1], model.n_latents_, model.n_changing_)
        return Encoder(flow).fit(rows, warm=False, effort=model.effort)

    def changing(encoder: Encoder) -> np.ndarray:
        return encoder.encode(x.numpy())[:, : model.n_changing_]

    with using_threads(1), seeded(model.seed_):
        repeats = [recovery(changing(fitted(domains)), changing(model.encoder_), labels).within for _ in range(REPEATS)]
        shuffled = list(map(Split, *(_shuffled(side) for side in zip(*domains, strict=True))))
        chance = max(0.0, _change(fitted(shuffled), shuffled).max())
    measured = zip(latents, np.median(repeats, axis=0), _change(model.encoder_, domains), strict=True)
    return chance, [replace(one, agreement=a, change=c, changes=c > chance + LEAST_CHANGE) for one, a, c in measured]


def _shuffled(parts: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    rows = torch.cat(list(parts))
    return rows[torch.randperm(len(rows))].split([len(part) for part in parts])


def _change(encoder: Encoder, domains: Sequence[Split]) -> np.ndarray:
    """Student's t densities, so that no stray row decides the mean."""
    changing = encoder.flow.changing
    latents = [[torch.tensor(encoder.encode(rows.numpy())[:, :changing]) for rows in domain] for domain in domains]

    def log_density(fit: torch.Tensor, held_out: torch.Tensor) -> torch.Tensor:
        return torch.distributions.StudentT(10, fit.mean(0), fit.std(0).clamp(min=1e-9)).log_prob(held_out).mean(0)

    pooled = torch.cat([fit for fit, _ in latents])
    return torch.stack([log_density(fit, held) - log_density(pooled, held) for fit, held in latents]).mean(0).numpy()
