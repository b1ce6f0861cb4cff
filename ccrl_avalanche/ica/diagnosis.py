"""Whether to believe a fitted model, judged without true latents."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from ccrl_avalanche.common.threads import using_threads
from ccrl_avalanche.evaluation.scores import recovery
from ccrl_avalanche.evaluation.stage import Stage
from ccrl_avalanche.ica.estimator import ContinualICA, column_names, options_of
from ccrl_avalanche.ica.memory import recall
from ccrl_avalanche.ica.pipeline import fit_steps
from ccrl_avalanche.ica.representation import Representation
from ccrl_avalanche.ica.rows import Split
from ccrl_avalanche.ica.settings import DIAGNOSIS, SELECTION


@dataclass(frozen=True)
class Latent:
    """What `inspect` found about one latent."""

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
        return "reproducible" if self.agreement >= DIAGNOSIS.agreed else "differs between fits"


@dataclass(frozen=True)
class Diagnosis:
    """What `inspect` returns: its sentences, and a `Latent` for each latent."""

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
    changing, summary, columns = model.n_changing_, model.summary_, column_names(model)
    latents = [
        Latent(name, [(columns[i], row[i]) for i in np.argsort(-np.abs(row))[: DIAGNOSIS.drivers] if row[i]])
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
    elif model.learner_.memory is None:
        verdict = "Not checked: independent fits and the control need the model's memory file."
    else:
        chance, latents[:changing] = _checked(model, latents[:changing])
        control = f"With the domain labels shuffled, a new fit finds a change of at most {chance:.2f} nats a row."
        stage = stage if all(one.changes for one in latents[:changing]) else Stage.NONE
        verdict = _verdict(latents[:changing], stage)
    control = " ".join(filter(None, [control, *(step.caveat for step in model.learner_.representation.steps.values())]))
    return Diagnosis(verdict, STAGES[stage], _needs(stage, latents[:changing], len(model.domains_)), control, latents)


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


def _checked(model: ContinualICA, latents: Sequence[Latent]) -> tuple[float, list[Latent]]:
    """The largest change under shuffled labels, and the latents with their agreement and change."""
    learner, count = model.learner_, model.n_changing_
    assert learner.memory is not None
    rng = np.random.default_rng(learner.seed)
    options = options_of(model).model_copy(update={"latents": model.n_latents_, "changing": count})
    domains = [recall(kept, rng) for kept in learner.memory.values()]
    x = np.concatenate([side for domain in domains for side in (domain.fit, domain.held_out)])
    labels = np.repeat(np.arange(len(domains)), list(map(len, domains)))
    ours = learner.representation.encode(x)[:, :count]
    with using_threads(1):
        repeats = [fit_steps(domains, options, rng) for _ in range(DIAGNOSIS.repeats)]
        shuffled = list(
            map(Split, _shuffled([d.fit for d in domains], rng), _shuffled([d.held_out for d in domains], rng))
        )
        chance = max(0.0, _change(fit_steps(shuffled, options, rng), shuffled).max())
    agreement = np.median([recovery(other.encode(x)[:, :count], ours, labels).within for other in repeats], axis=0)
    measured = zip(latents, agreement, _change(learner.representation, domains), strict=True)
    least = chance + SELECTION.least_change
    return chance, [replace(one, agreement=a, change=c, changes=c > least) for one, a, c in measured]


def _shuffled(parts: Sequence[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    return np.split(rng.permutation(np.concatenate(parts)), np.cumsum([len(part) for part in parts[:-1]]))


def _change(fitted: Representation, domains: Sequence[Split]) -> np.ndarray:
    """For each changing latent, the mean over domains u of log p(held-out z | u) − log p(held-out z).

    Both are Student's t densities, with the mean and deviation of the fitted rows of that domain or of all.
    """
    latents = [domain.map(lambda rows: fitted.encode(rows)[:, : fitted.unmix.changing]) for domain in domains]

    def log_prob(fit: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        deviation = fit.std(0, ddof=1).clip(min=1e-9)
        return stats.t.logpdf(held_out, DIAGNOSIS.degrees_of_freedom, fit.mean(0), deviation).mean(0)

    pooled = np.concatenate([z.fit for z in latents])
    return np.mean([log_prob(z.fit, z.held_out) - log_prob(pooled, z.held_out) for z in latents], axis=0)
