"""What each latent does, as a row of decoded images. None of them is an image that the model was shown."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from ccrl_avalanche.ica.pictures import Pictures
from ccrl_avalanche.ica.representation import Representation

STEPS = 7
"""Images in a row."""


def traversals(fitted: Representation, quantiles: np.ndarray) -> np.ndarray:
    """(latents, steps, columns). One latent runs from low to high, and the others stay at their usual values.

    `quantiles` is (latents, domains, 5). The ends are where a quarter of the domains reach with a twentieth of their
    rows, since the decoder knows little about what lies beyond.
    """
    low, high = np.quantile(quantiles[..., 0], 0.25, axis=1), np.quantile(quantiles[..., -1], 0.75, axis=1)
    z = np.tile(np.median(quantiles[..., 2], axis=1), (len(low), STEPS, 1))
    for i, ends in enumerate(zip(low, high, strict=True)):
        z[i, :, i] = np.linspace(*ends, STEPS)
    return fitted.decode(z.reshape(-1, len(low))).reshape(len(low), STEPS, -1)


def draw_traversals(rows: np.ndarray, names: Sequence[str], pictures: Pictures) -> Figure:
    """The first rows, one for each name. A fourth channel is left out, and of two only the first is shown."""
    height, width, channels = pictures.shape
    images = rows[: len(names)].reshape(len(names), STEPS, height, width, channels)[..., : 3 if channels > 2 else 1]
    low = min(0.0, float(np.nanquantile(images, 0.01))) if pictures.white not in (1, 255) else 0
    images = np.nan_to_num((images - low) / (pictures.white - low)).clip(0, 1)
    figure = Figure((9, len(names) * (0.35 + 1.25 * min(2, height / width))), layout="constrained")
    for line, name, own in zip(figure.subplots(len(names), STEPS, squeeze=False), names, images, strict=True):
        for axes, image in zip(line, own, strict=True):
            axes.imshow(image.repeat(3 // image.shape[2], 2), interpolation="nearest")
            axes.set(xticks=[], yticks=[])
        line[0].set_title(name, fontsize="medium", loc="left", parse_math=False)
    return figure
