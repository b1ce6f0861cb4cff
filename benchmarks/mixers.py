"""Random injective maps from latents to observations: the paper's g."""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal

import numpy as np
from scipy.stats import ortho_group

Map = Callable[[np.ndarray], np.ndarray]
Kind = Literal["leaky", "smooth", "coupling"]
SLOPE = 0.2
HIDDEN = 16


def leaky(width: int, rng: np.random.Generator) -> Map:
    return lambda x: np.where(x > 0, x, SLOPE * x)


def smooth(width: int, rng: np.random.Generator) -> Map:
    return lambda x: np.tanh(x) + SLOPE * x


def coupling(width: int, rng: np.random.Generator) -> Map:
    """Rotate, then shift and scale the second half by a random tanh network of the first."""
    half = width // 2
    rotation = ortho_group.rvs(width, random_state=rng)
    inner = rng.normal(size=(half, HIDDEN)) / np.sqrt(2 * max(half, 1))
    bias = rng.normal(size=HIDDEN)
    to_shift, to_scale = rng.normal(size=(2, HIDDEN, width - half)) / np.sqrt(HIDDEN)

    def apply(x: np.ndarray) -> np.ndarray:
        kept, moved = np.hsplit(x @ rotation, [half])
        hidden = np.tanh(kept @ inner + bias)
        return np.hstack([kept, moved * np.exp(np.tanh(hidden @ to_scale) / 2) + 2 * hidden @ to_shift])

    return apply


BENDS: dict[Kind, Callable[[int, np.random.Generator], Map]] = {"leaky": leaky, "smooth": smooth, "coupling": coupling}


def random_mixer(kind: Kind, widths: list[int], rng: np.random.Generator) -> Map:
    """From each width to the next: a bend of this kind, then a random matrix with orthonormal rows."""
    layers = [
        (BENDS[kind](before, rng), ortho_group.rvs(after, random_state=rng)[:before])
        for before, after in pairwise(widths)
    ]

    def mix(x: np.ndarray) -> np.ndarray:
        for bend, matrix in layers:
            x = bend(x) @ matrix
        return x

    return mix
