"""Draw the pictures of docs/explanation/theory.md.

python benchmarks/studies/pictures.py
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pages import PICTURES

from ccrl_avalanche import ContinualICA, score

# Okabe and Ito's colours, which people who are colour-blind can tell apart.
COLOURS = np.array(["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9"])
MEANS = np.array([[0, 0], [3, 1.5], [-2.5, 2.5], [1.5, -3], [-3, -2]])
SCALES = np.array([[0.7, 0.7], [1.0, 0.3], [0.3, 0.9], [0.9, 0.5], [0.4, 0.6]])
ROWS = 400


def rotation(degrees: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, sin], [-sin, cos]])


def cloud(axes: Axes, points: np.ndarray, domain: np.ndarray, title: str, name: str) -> None:
    axes.scatter(points[:, 0], points[:, 1], s=4, c=COLOURS[domain], linewidths=0)
    axes.set(title=title, xlabel=f"{name} 1", ylabel=f"{name} 2", xticks=[], yticks=[])
    axes.set_aspect("equal", "datalim")


def mixing(z: np.ndarray, domain: np.ndarray) -> Figure:
    turned = z @ rotation(35)
    x = np.where(turned > 0, turned, 0.45 * turned) @ rotation(20)
    estimate = ContinualICA(2, random_state=0).fit_transform(x, domain=domain)
    figure = Figure((9, 3.3), layout="constrained")
    panels = (z, "The hidden causes", "cause"), (x, "What you measure", "column"), (estimate, "The estimate", "latent")
    for axes, (points, title, name) in zip(figure.subplots(1, 3), panels, strict=True):
        cloud(axes, points, domain, title, name)
    return figure


def rotations(z: np.ndarray, domain: np.ndarray) -> Figure:
    figure = Figure((7, 5.6), layout="constrained")
    for (true, turned), (name, count) in zip(
        figure.subplots(2, 2), {"One domain": 1, "Three domains": 3}.items(), strict=True
    ):
        shown = domain < count
        cloud(true, z[shown], domain[shown], f"{name}: the causes", "cause")
        cloud(turned, z[shown] @ rotation(40), domain[shown], f"{name}: rotated by 40°", "blend")
    return figure


def scores(z: np.ndarray, domain: np.ndarray) -> Figure:
    cause, noise = z[:, 0], np.random.default_rng(1).normal(0, 0.1, len(z))
    estimates = {"It knows only the domain": MEANS[domain, 0] + noise, "It follows the cause": cause + noise}
    figure = Figure((8, 3.6), layout="constrained")
    for axes, (title, estimate) in zip(figure.subplots(1, 2), estimates.items(), strict=True):
        found = score(estimate, cause, domain)
        axes.scatter(estimate, cause, s=4, c=COLOURS[domain], linewidths=0)
        heading = f"{title}\nmcc {found['mcc']:.2f}, mcc_within {found['mcc_within']:.2f}"
        axes.set(title=heading, xlabel="estimate", ylabel="true cause", xticks=[], yticks=[])
    return figure


def main() -> None:
    domain = np.arange(len(MEANS)).repeat(ROWS)
    z = np.random.default_rng(0).normal(MEANS[domain], SCALES[domain])
    for name, draw in {"mixing": mixing, "rotation": rotations, "scores": scores}.items():
        draw(z, domain).savefig(PICTURES / f"{name}.png", dpi=110)


if __name__ == "__main__":
    main()
