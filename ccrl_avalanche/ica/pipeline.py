"""The one path through the five steps: clean, reduce, unmix, structure and read out.

A choice at a step is one file in that step's folder. It has a `RANK`, a subclass of that step's class in `steps.py`,
and a function `fit(context)`. The choices are tried from the lowest rank up. The first must return its fitted step.
Each later one sees the best so far as `context.simpler`, and returns None unless it explains the rows better.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from ccrl_avalanche.data.stream import FEWEST_ROWS
from ccrl_avalanche.ica.choices import choices
from ccrl_avalanche.ica.context import Context
from ccrl_avalanche.ica.gaps import completed
from ccrl_avalanche.ica.options import Options
from ccrl_avalanche.ica.representation import STEPS, Representation
from ccrl_avalanche.ica.rows import Split, thinned
from ccrl_avalanche.ica.settings import ROWS
from ccrl_avalanche.ica.steps import Unmix
from ccrl_avalanche.ica.trust import measure

CHOICES = {step: choices(step) for step in STEPS}


def fit_steps(
    domains: Sequence[Split], options: Options, rng: np.random.Generator, previous: Representation | None = None
) -> Representation:
    """Fit every step to these domains. `previous` gives the fit a start, and the latents their order and signs."""
    domains = _without_stuck_columns(domains) if options.kind in ("auto", "table") else domains
    context = _reduced(Context(domains, options, rng, Representation(), previous))
    if 2 * (sound := _sound(context)).sum() < len(sound):
        # Few domains have a column that nothing else stands in for. It waits until more do.
        having = np.sum([~domain.absent for domain in context.raw], axis=0)
        raw = [domain.without(2 * having < having.max()) for domain in context.raw]
        context = _reduced(Context(raw, options, rng, Representation(), previous))
        sound = _sound(context)
    evidence = int(sound.sum())
    sound |= 2 * evidence < len(sound)  # a rough fit to all is still better than one to a few
    by_domain: Any = {name: list(compress(getattr(context, name), sound)) for name in ("raw", "moments", "components")}
    context = replace(context, **by_domain)
    had_graph = previous is not None and previous.structure.edges() is not None and options.structure == "auto"
    found = _structured(replace(context, expects_graph=had_graph or options.structure == "causal"))
    if had_graph and found.earlier.structure.edges() is None:
        found = _structured(context)
    context = _through("read_out", found)
    return Representation(
        context.earlier.steps, np.where(sound, sound.cumsum() - 1, -1), replace(measure(context), domains=evidence)
    )


def _through(step: str, context: Context) -> Context:
    for choice in CHOICES[step].values():
        context = replace(context, simpler=choice.fit(context) or context.simpler)
    return replace(context, earlier=Representation(context.earlier.steps | {step: context.simpler}), simpler=None)


def _structured(context: Context) -> Context:
    """The unmix and structure steps. A structure that brings a density of its own puts it in the unmix step's place."""
    context = _through("structure", _through("unmix", context))
    structure = context.earlier.structure
    if not isinstance(unmix := structure.unmixing, Unmix):
        return context
    structure.unmixing = None
    return replace(context, earlier=Representation(context.earlier.steps | {"unmix": unmix}))


def _reduced(context: Context) -> Context:
    """The clean and reduce steps, with the moments carried through them."""
    context = _through("clean", context)
    clean = context.earlier.clean
    rows = context.raw if clean.kind == "table" else _few(context.raw)
    sides = zip(*([moments.map(clean.forward) for moments in domain.moments()] for domain in rows), strict=True)
    cleaned = list(map(completed, sides))
    context = _through("reduce", replace(context, moments=list(zip(*cleaned, strict=True))))
    context, reduce = context.with_components(), context.earlier.reduce
    if clean.kind != "table" or not reduce.is_linear:
        return replace(context, moments=[domain.moments() for domain in context.components])
    return replace(
        context, moments=[(one.map(reduce.forward), other.map(reduce.forward)) for one, other in context.moments]
    )


def _few(domains: Sequence[Split]) -> Iterator[Split]:
    """A signal's moments are as large as its rows, so they are taken from a bounded number."""
    most = max(FEWEST_ROWS, ROWS.most_of_signals // len(domains))
    return (Split(thinned(one.fit, most), thinned(one.held_out, most // 4)).map(np.float64) for one in domains)


def _without_stuck_columns(domains: Sequence[Split]) -> list[Split]:
    """A sensor that gives one value throughout a domain, though it varies in another, is dead there."""
    varies = np.array([np.ptp(domain.fit, axis=0) > 0 for domain in domains])
    return [domain.without(varies.any(0) & ~own) for domain, own in zip(domains, varies, strict=True)]


def _sound(context: Context) -> np.ndarray:
    """Which domains have enough columns to tell their components."""
    gaussian, kept = context.earlier.reduce.gaussian, context.earlier.clean.kept
    patterns, which = np.unique([~domain.absent[kept] for domain in context.raw], return_inverse=True, axis=0)
    least = gaussian.doubt(np.ones((1, len(kept))))
    hidden = np.array([np.linalg.eigvalsh(gaussian.doubt(seen[None]) - least).max() for seen in patterns])
    return hidden[which] <= ROWS.most_doubt
