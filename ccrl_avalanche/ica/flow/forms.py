"""The architectures that a flow can have."""

from functools import cache
from typing import NamedTuple

import torch

from ccrl_avalanche.ica.choices import choices
from ccrl_avalanche.ica.flow.stack import Stack

KINDS: dict[str, type[Stack]] = {name: module.Layers for name, module in choices("flow.layers").items()}
"""Each kind of layer, the simplest first. Stored models hold these names, so a released file keeps its name."""


class Form(NamedTuple):
    """The kind and number of layers, and how many leading components they act on."""

    kind: str
    depth: int
    width: int


def build(form: Form, generator: torch.Generator | None = None) -> Stack:
    return KINDS[form.kind](form.depth, form.width, generator)


@cache
def blank(form: Form) -> Stack:
    """A shared stack, for running weights that are kept elsewhere."""
    return build(form, torch.Generator())
