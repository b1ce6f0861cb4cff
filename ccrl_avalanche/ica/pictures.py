"""How a model turns images into rows: it brings them to one size and lays them flat, or embeds them."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from ccrl_avalanche.common.errors import InputError
from ccrl_avalanche.common.progress import tracked
from ccrl_avalanche.data import embedding
from ccrl_avalanche.data.embedding import Embedding
from ccrl_avalanche.data.images import ImageFiles

MOST_SIDE = 64
"""Larger images are shrunk to this. Finer detail would not reach the principal components that the learner reads."""
MOST_CHANNELS = 4
MOST_IMAGES = 500_000
"""In one call. At the largest size they take 6 GB."""
AT_ONCE = 32
"""Images in a batch."""
LUMA = np.array([[0.299], [0.587], [0.114]])
"""The shares of red, green and blue in grey (ITU-R BT.601)."""
OTHER_SCALE = 50
"""Values that reach this many times as far as the model's, or as little, are on another scale. 0 to 255 is 255."""


def are_images(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and np.ndim(X[0]) > 1
    return isinstance(X, ImageFiles) or getattr(X, "ndim", 0) > 2


@dataclass(frozen=True)
class Pictures:
    shape: tuple[int, int, int]
    """The height, width and channels that the learner sees, unless there is an `embed`."""
    given: tuple[int, ...]
    """The usual shape of the first images, as they came."""
    white: float
    """255 if those were bytes. If not, it is the least of 1 and 255 that is near their largest value, or that value."""
    embed: Embedding | None = None

    @classmethod
    def suited_to(cls, X: Any, embed: str | None) -> Pictures:
        """The commonest shape, in colour if any image is."""
        if not are_images(X):
            raise InputError("a pretrained network needs images, as (rows, height, width, channels)")
        _check_count(X)
        shapes = X.shapes() if isinstance(X, ImageFiles) else [np.shape(one) for one in X]
        given = Counter(shapes).most_common(1)[0][0]
        (height, width, _), channels = _shaped(given), max(_shaped(shape)[2] for shape in set(shapes))
        shrink = max(1, height / MOST_SIDE, width / MOST_SIDE)
        shape = max(1, round(height / shrink)), max(1, round(width / shrink)), channels
        top = 255.0 if isinstance(X, ImageFiles) or np.asarray(X[0]).dtype == np.uint8 else _top(X)
        white = 1.0 if 0.1 < top <= 2 else 255.0 if 25 < top <= 300 else top
        return cls(shape, given, white, Embedding.named(embed) if embed else None)

    @classmethod
    def of(cls, sources: dict[str, Any]) -> Pictures | None:
        """From an estimator's `sources_`."""
        if (state := sources.get("images")) is None:
            return None
        return replace(cls(**state), embed=state["embed"] and Embedding(**state["embed"]))

    def as_state(self) -> dict[str, Any]:
        return asdict(self)

    def rows(self, X: Any) -> np.ndarray:
        """Flat rows stay flat, unless they are the first images' size, and those were shrunk or embedded."""
        if not are_images(X):
            X = np.asarray(X)
            if X.ndim != 2 or X.shape[1] not in (np.prod(self.given), np.prod(self.shape)):
                return X  # to be refused, unless it is the network's own output
            X = X.reshape(len(X), *(self.given if X.shape[1] == np.prod(self.given) else self.shape))
        _check_count(X)
        X = X if isinstance(X, ImageFiles | list | tuple) else np.asarray(X)
        is_bytes = isinstance(X, ImageFiles) or np.asarray(X[0]).dtype == np.uint8
        gain = 1 / 255 if is_bytes and self.white == 1 else 1
        if not 1 / OTHER_SCALE < (top := 255 * gain if is_bytes else _top(X) or self.white) / self.white < OTHER_SCALE:
            raise InputError(
                f"these images' values go up to {top:.3g}, but the model's go up to about {self.white:.3g}"
            )
        if isinstance(X, np.ndarray) and _shaped(X.shape[1:]) == self.shape and not self.embed:
            rows = X.reshape(len(X), -1)
        else:
            starts = tracked(range(0, len(X), AT_ONCE), f"Reading {len(X):,} images")
            batches = (range(start, min(start + AT_ONCE, len(X))) for start in starts)
            rows = np.concatenate([self._batch(X, batch, 1 if is_bytes else 255 / self.white) for batch in batches])
        return rows if gain == 1 or self.embed else rows * np.float32(gain)

    def images(self, rows: np.ndarray) -> np.ndarray:
        """Undo the flattening. An embedding cannot be undone."""
        return (
            rows
            if self.embed
            else rows.reshape(len(rows), *self.shape[: max(len(self.given), 2 + (self.shape[2] > 1))])
        )

    def _batch(self, X: Any, batch: range, to_bytes: float) -> np.ndarray:
        side = embedding.SIDE if self.embed else 2 * MOST_SIDE
        images = (
            X.read(i, side) if isinstance(X, ImageFiles) else np.reshape(X[i], _shaped(np.shape(X[i]))) for i in batch
        )
        if not self.embed:
            return np.stack([_conformed(np.asarray(one), self.shape).reshape(-1) for one in images])
        small = (_conformed(np.asarray(one), (*_within(one.shape, side), 3)) for one in images)
        return self.embed([np.rint(one * to_bytes).clip(0, 255).astype(np.uint8) for one in small])


def _conformed(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Stretched or shrunk to this shape, so that nothing is cut off. Bytes stay bytes."""
    if image.shape == shape:
        return image
    if image.shape[2] != shape[2] and {image.shape[2], shape[2]} != {1, 3}:
        raise InputError(f"an image has {image.shape[2]} channels, where {shape[2]} are expected")
    planes = torch.tensor(np.moveaxis(image, 2, 0).astype(np.float32))[None]
    result = (
        torch.nn.functional.interpolate(planes, shape[:2], mode="bilinear", antialias=True)[0].permute(1, 2, 0).numpy()
    )
    result = np.broadcast_to(result @ LUMA if image.shape[2] > shape[2] else result, shape)
    return np.rint(result).astype(np.uint8) if image.dtype == np.uint8 else result.astype(np.float32)


def _within(shape: tuple[int, ...], side: int) -> tuple[int, int]:
    """The height and width, shrunk together until the shorter is at most `side`."""
    shrink = max(1, min(shape[:2]) / side)
    return round(shape[0] / shrink), round(shape[1] / shrink)


def _shaped(shape: tuple[int, ...]) -> tuple[int, int, int]:
    if len(shape) == 2 or (len(shape) == 3 and shape[2] <= MOST_CHANNELS):
        return shape[0], shape[1], (*shape, 1)[2]
    raise InputError(
        f"an image has the shape {tuple(shape)}; give (height, width), or (height, width, channels) with the channels "
        f"last, and at most {MOST_CHANNELS} of them"
    )


def _top(X: Any) -> float:
    """The largest size of a finite value."""
    return float(max(np.abs(np.nan_to_num(np.asarray(one, float), posinf=0, neginf=0)).max() for one in X))


def _check_count(X: Any) -> None:
    if not 0 < len(X) <= MOST_IMAGES:
        raise InputError(f"there are {len(X):,} images; give from 1 to {MOST_IMAGES:,} at a time")
