"""Whether to believe a fitted model, judged without true latents. docs/explanation/verdict.md has the method."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ccrl_avalanche.evaluation.scores import matched_within
from ccrl_avalanche.evaluation.stage import Stage
from ccrl_avalanche.ica.context import Context
from ccrl_avalanche.ica.learner import Learner
from ccrl_avalanche.ica.memory import recall
from ccrl_avalanche.ica.options import Options
from ccrl_avalanche.ica.pipeline import fit_steps
from ccrl_avalanche.ica.representation import Representation
from ccrl_avalanche.ica.rows import Split
from ccrl_avalanche.ica.settings import DIAGNOSIS
from ccrl_avalanche.ica.trust import Measures, measure

CHECKS = {
    "no more change than chance": "Domains that differ more, or more rows of each.",
    "too few domains": "",
    "changes only once": "Another domain that changes it. Until then it could be only a part of a cause.",
    "may have parents": "If each domain set its cause from outside, and did not just nudge it, use --structure causal.",
    "never targeted": "A domain that sets one more cause from outside.",
    "not cut off from its parents": "A domain that sets it from outside, whatever its parents do.",
    "not independent": "Conditions that vary one cause at a time, or more sensors, in case causes outnumber them.",
    "other rotations fit as well": "Domains that widen or narrow one cause and not the others, or more rows of each.",
    "too noisy": "More sensors that see these causes, or less noisy ones.",
    "differs between fits": "Domains that overlap the known ones, more rows of each, or a fit with more effort.",
    "not checked": "",
}
"""Each way to fail, with the data that would help."""

STAGES = {
    Stage.NONE: "none. The domains are not seen to meet the conditions for identifying anything.",
    Stage.SUBSPACE: "subspace. The conditions are met for the changing latents as a group; each may mix the others.",
    Stage.COMPONENT_WISE: "component-wise. The conditions are met for each changing latent, up to a monotone curve.",
}
CAUSAL_STAGE = "causal. The conditions for a latent are met once some domain has set it from outside."
UNMEASURED_NOISE = (
    "The columns are too few, or too exact, for each one's noise to be measured, so some noise may go unseen."
)


@dataclass(frozen=True)
class Latent:
    """What `inspect` found about one latent. The figures are those of `trust.Measures`, and None if it is invariant."""

    name: str
    drivers: list[tuple[str, float]]
    """The columns that correlate with it most, inside domains."""
    distinct: int | None = None
    change: float | None = None
    dependence: float | None = None
    ambiguity: float | None = None
    clarity: float | None = None
    agreement: float | None = None
    """For a flow, its `mcc_within` with the nearest latent of an independent fit."""
    failed: list[str] = field(default_factory=list)
    """The checks that it failed."""

    @property
    def verdict(self) -> str:
        return "invariant: not identifiable" if self.distinct is None else ", ".join(self.failed) or "trusted"


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` and `inspect` return: a few sentences, and a `Latent` for each latent."""

    verdict: str
    stage: str
    needs: list[str]
    """The data that would help."""
    control: str
    """What the checks allowed for, and what they could not see."""
    latents: list[Latent]

    @property
    def trusted(self) -> np.ndarray:
        """For each changing latent, whether it passed every check."""
        return np.array([not one.failed for one in self.latents if one.distinct is not None], bool)

    def table(self) -> list[list[str]]:
        figures = ("change", "dependence", "ambiguity", "clarity", "agreement")
        rows = [["latent", "verdict", *figures, "moves with"]]
        for one in self.latents:
            values = ["" if (value := getattr(one, name)) is None else f"{value:.2f}" for name in figures]
            drivers = ", ".join(f"{column} ({correlation:+.2f})" for column, correlation in one.drivers)
            rows.append([one.name, one.verdict, *values, drivers])
        return rows


def diagnose(
    learner: Learner, options: Options, names: Sequence[str], columns: Sequence[str], refit: bool
) -> Diagnosis:
    """Without `refit`, a flow's latents that pass the other checks are "not checked"."""
    fitted, summary, count = learner.representation, learner.summary, learner.representation.unmix.changing
    latents = [
        Latent(name, [(columns[i], row[i]) for i in np.argsort(-np.abs(row))[: DIAGNOSIS.drivers] if row[i]])
        for name, row in zip(names, summary["drivers"], strict=True)
    ]
    rng = np.random.default_rng(learner.seed)
    domains = [recall(kept, rng) for kept in (learner.memory or {}).values()]
    measures: Measures | None = fitted.measures or (
        measure(Context(domains, options, rng, fitted, None).with_components()) if domains else None
    )
    needed = 2 * count + 1 if fitted.is_curved else min(2 * count + 1, count + DIAGNOSIS.spare_domains)
    if causal := fitted.structure.edges() is not None:
        needed = 3
    changing = [
        replace(one, distinct=summary["distinct"][i], **_checked(learner, measures, i, needed))
        for i, one in enumerate(latents[:count])
    ]
    if fitted.is_curved and not all(one.failed for one in changing):
        same = options.model_copy(
            update={
                "latents": len(latents),
                "changing": count,
                "structure": "causal" if causal else "independent",
                "kind": fitted.clean.kind,
            }
        )
        repeats = (fit_steps(domains, same, rng) for _ in range(DIAGNOSIS.repeats if refit and domains else 0))
        changing = _confirmed(changing, (_agreement(learner, other, domains) for other in repeats))
    real = len(learner.counts) > 1 and any("no more change than chance" not in one.failed for one in changing)
    stage = Stage(summary["stage"]) if real else Stage.NONE
    verdict = _verdict(changing, bool(domains)) if real else f"Nothing was identified: {_nothing(len(learner.counts))}"
    needs = (
        _needs(changing, measures, needed)
        if real
        else ["Domains that differ from these: at least 2n + 1 in all, for n changing latents."]
    )
    needs += _least_settled(fitted, changing) if causal and changing else []
    return Diagnosis(
        verdict,
        CAUSAL_STAGE if causal else STAGES[stage],
        needs,
        _control(learner, measures),
        changing + latents[count:],
    )


def _checked(learner: Learner, measures: Measures | None, i: int, needed: int) -> dict[str, Any]:
    if measures is None:
        return {"failed": ["not checked"]}
    fitted = learner.representation
    hits = None if measures.interventions is None else measures.interventions[i]
    alone = fitted.unmix.changing == 1
    passed = {
        "no more change than chance": measures.changes[i] or hits is not None,
        "changes only once": hits is not None or alone or measures.again[i] or not measures.changes[i],
        "may have parents": hits is not None or not measures.in_turn,
        "never targeted": hits != 0,
        "not cut off from its parents": hits != -1,
        "too few domains": measures.domains >= needed,
        "not independent": measures.dependence[i] <= DIAGNOSIS.most_dependence[not fitted.unmix.is_linear],
        "other rotations fit as well": measures.ambiguity[i] <= DIAGNOSIS.most_ambiguity or hits == 0,
        "too noisy": measures.clarity[i] >= DIAGNOSIS.least_clarity,
    }
    figures = {name: float(getattr(measures, name)[i]) for name in ("change", "dependence", "ambiguity", "clarity")}
    return figures | {"failed": [check for check, holds in passed.items() if not holds]}


def _agreement(learner: Learner, other: Representation, domains: Sequence[Split]) -> np.ndarray:
    count, rows = other.unmix.changing, [domain.sample(with_held_out=True) for domain in domains]
    return matched_within(*([fitted.encode(x)[:, :count] for x in rows] for fitted in (other, learner.representation)))


def _confirmed(latents: list[Latent], agreements: Iterator[np.ndarray]) -> list[Latent]:
    """Take further fits only while some latent that passed the other checks has not come back in one."""
    best, hopeful = None, [not one.failed for one in latents]
    for found in agreements:
        best = found if best is None else np.maximum(best, found)
        if best[hopeful].min() >= DIAGNOSIS.agreed:
            break
    if best is None:
        return [replace(one, failed=one.failed or ["not checked"]) for one in latents]
    return [
        replace(
            one, agreement=float(value), failed=one.failed + ["differs between fits"] * int(value < DIAGNOSIS.agreed)
        )
        for one, value in zip(latents, best, strict=True)
    ]


def _nothing(domains: int) -> str:
    return "there is one domain." if domains < 2 else "no latent changes by more than chance."


def _verdict(latents: Sequence[Latent], has_memory: bool) -> str:
    waiting, trusted = (sum(one.failed == state for one in latents) for state in (["not checked"], []))
    by_reason: dict[str, list[str]] = {}
    for one in (one for one in latents if set(one.failed) - {"not checked"}):
        by_reason.setdefault(one.failed[0], []).append(one.name)
    failures = "; ".join(f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())
    if waiting:
        lead = (
            f"Not checked in full: {waiting} of {len(latents)} changing latents pass so far, and await the checks of "
            f"inspect{'' if has_memory else ', which need the memory file that this model lacks'}."
        )
    else:
        lead = f"{trusted} of {len(latents)} changing latents {'is' if trusted == 1 else 'are'} trusted."
    return f"{lead} Do not interpret {failures}." if failures else lead


def _needs(latents: Sequence[Latent], measures: Measures | None, needed: int) -> list[str]:
    needs = []
    for check, advice in CHECKS.items():
        names = [one.name for one in latents if check in one.failed]
        if names and check == "too few domains" and measures:
            needs.append(f"At least {needed - measures.domains} more, {needed} in all, to identify each latent.")
        elif names and advice:
            needs.append(f"For {', '.join(names)}: {advice[0].lower()}{advice[1:]}")
    return needs


def _least_settled(fitted: Representation, latents: Sequence[Latent]) -> list[str]:
    """An edge is measured wherever its effect is left alone, and best where its cause varies widely."""
    probability = fitted.graph()[1]
    vaguest = max(latents, key=lambda one: one.ambiguity or 0)
    sentences = [f"The least settled latent is {vaguest.name}. A domain that sets it from outside would settle it."]
    cause, effect = np.unravel_index(np.abs(probability - 0.5).argmin(), probability.shape)
    if DIAGNOSIS.settled < probability[cause, effect] < 1 - DIAGNOSIS.settled:
        first, second = latents[cause].name, latents[effect].name
        sentences.append(
            f"The least settled edge is from {first} to {second}, with a chance of {probability[cause, effect]:.2f}. "
            f"A domain that moves {first} far, and leaves {second} alone, would settle it."
        )
    return sentences


def _control(learner: Learner, measures: Measures | None) -> str:
    fitted, sentences = learner.representation, []
    if measures:
        sentences.append(
            f"Allowing for time order, the checks had about {measures.rows:,.0f} independent rows a domain."
        )
    if not fitted.reduce.noisy and fitted.reduce.is_linear:
        sentences.append(UNMEASURED_NOISE)
    return " ".join(filter(None, [*sentences, *(step.caveat for step in fitted.steps.values())]))
