"""The one path through the five steps: clean, reduce, unmix, structure and read out.

A choice at a step is one file in that step's folder. It has a `RANK`, a subclass of that step's class in `steps.py`,
and a function `fit(context)`. The choices are tried from the lowest rank up. The first must return its fitted step.
Each later one sees the best so far as `context.simpler`, and returns None unless it explains the rows better.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ccrl_avalanche.ica.choices import choices
from ccrl_avalanche.ica.context import Context
from ccrl_avalanche.ica.options import Options
from ccrl_avalanche.ica.representation import STEPS, Representation
from ccrl_avalanche.ica.rows import Split

CHOICES = {step: choices(step) for step in STEPS}


def fit_steps(
    domains: Sequence[Split], options: Options, rng: np.random.Generator, previous: Representation | None = None
) -> Representation:
    """Fit every step to these domains. `previous` gives the fit a start, and the latents their order and signs."""
    fitted = Representation()
    for step in STEPS:
        context = Context(domains, options, rng, fitted, previous)
        for choice in CHOICES[step].values():
            context = replace(context, simpler=choice.fit(context) or context.simpler)
        fitted = Representation(fitted.steps | {step: context.simpler})
    return fitted
