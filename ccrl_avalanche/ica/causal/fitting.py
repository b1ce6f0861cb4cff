"""From the domains' components, and perhaps a flow that makes them Gaussian, to mechanisms and their graph."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ccrl_avalanche.ica.causal.graph import fit_graph
from ccrl_avalanche.ica.causal.mechanisms import Mechanisms
from ccrl_avalanche.ica.causal.targets import find_targets
from ccrl_avalanche.ica.context import Context
from ccrl_avalanche.ica.joint_diagonalisation import Domains
from ccrl_avalanche.ica.moments import Moments
from ccrl_avalanche.ica.rows import Split
from ccrl_avalanche.ica.unmix.flow import FittedFlow, slopes
from ccrl_avalanche.ica.unmix.linear import steadied

MOST_LEFT = 0.05
"""Nats a row, beyond chance. A target that still depends on the others by more was not cut off from its parents."""
THIN = 10.0
"""Outputs are thin if they all move the columns this many times less, in variance, than the next one does."""


class Found(NamedTuple):
    """But for the mechanisms, each is of the changing latents alone."""

    effects: np.ndarray
    confidence: np.ndarray
    ambiguity: np.ndarray
    interventions: np.ndarray
    mechanisms: Mechanisms


def fit_mechanisms(context: Context, curve: FittedFlow | None, slowness: float) -> Found:
    reduce, asked = context.earlier.reduce, context.options.changing
    sides = zip(context.components, context.moments, strict=True)
    moments = [whole if curve is None else _through(curve, rows, whole) for rows, (whole, _) in sides]
    outputs, counts = steadied(moments, reduce.dither * (curve is None))
    rows, size = counts / slowness, len(reduce.noise)
    outputs = Domains(outputs.means, outputs.covariances, rows / rows.sum())
    basis, thick = (np.eye(size), size) if curve is None else _thick_first(context, curve, outputs)
    noise = np.diag(reduce.noise[:thick] * (curve is None))
    domains = _without_noise(outputs.turned(basis[:thick]), noise)
    targets = find_targets(domains, rows)
    graph = fit_graph(domains, targets, rows.sum())

    # The targeted latents go first, and among them those that change most.
    order = np.lexsort((-domains.turned(graph.matrix).gains, ~targets.hit.any(0)))
    pairs, hit = np.ix_(order, order), targets.hit[:, order]
    matrix = block_diag(graph.matrix[order], np.eye(size - thick)) @ basis
    z = outputs.turned(matrix)
    readers = _readers(z, graph.effects[pairs], hit)
    means, covariances = (readers @ z.means[..., None])[..., 0], readers @ z.covariances @ readers.mT
    own = np.pad(hit, ((0, 0), (0, size - thick)), constant_values=True)
    location, scale = _shared(Domains(means, covariances, z.weights), own)
    share = np.diagonal(graph.matrix @ noise @ graph.matrix.T)[order] / np.diagonal(z.within)[:thick]

    k = min(int(hit.any(0).sum()), reduce.latents) if asked == "auto" else asked
    known = np.outer(hit.any(0), hit.any(0))
    return Found(
        (graph.effects[pairs] * known)[:k, :k],
        (graph.confidence[pairs] * known)[:k, :k],
        graph.ambiguity[order][:k],
        _interventions(covariances[:, :thick, :thick], hit, rows)[:k],
        Mechanisms(curve, matrix, readers, hit, location, scale, reduce.latents, k, share.clip(max=1)),
    )


def _thick_first(context: Context, curve: FittedFlow, outputs: Domains) -> tuple[np.ndarray, int]:
    """A basis of the flow's outputs, by how far they move the columns, and how many of them are no thin ones.

    Where rows lie on a curved surface, the thin ones only hold the flow's error. With J = ∂x/∂z, the basis is the
    eigenvectors of E[JᵀJ].
    """
    root = np.linalg.cholesky(outputs.within)
    moves = slopes(curve, context.up_to("unmix"), root.T)
    values, axes = (np.flip(part, -1) for part in np.linalg.eigh(moves @ moves.T))
    falls, asked = values[:-1] / values[1:].clip(min=1e-300), context.options
    least = 2 if asked.changing == "auto" else max(2, asked.changing)
    found = least + int(falls[least - 1 :].argmax()) if falls[least - 1 :].max(initial=0) > THIN else len(root)
    return axes.T @ np.linalg.inv(root), found if asked.latents == "auto" else max(least, asked.latents)


def _readers(z: Domains, effects: np.ndarray, hit: np.ndarray) -> np.ndarray:
    """For each domain, noises = this · z: I − Wᵀ less the edges into its targets. A thin output has a regression."""
    roots = np.linalg.cholesky(z.covariances)
    readers = np.linalg.inv(roots / np.diagonal(roots, 0, 1, 2)[:, None])
    readers[:, : len(effects), : len(effects)] = np.eye(len(effects)) - (effects * ~hit[:, None]).mT
    return readers


def _shared(noises: Domains, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each noise's mean and deviation in each domain. The domains where it has none of its `own` share theirs."""
    usual = ~own * noises.weights[:, None]
    usual = usual / usual.sum(0).clip(min=1e-12)
    location = np.where(own, noises.means, (usual * noises.means).sum(0))
    variance = (usual * (noises.variances + np.square(noises.means - location))).sum(0)
    return location, np.sqrt(np.where(own, noises.variances, variance))


def _interventions(covariances: np.ndarray, hit: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A target that was cut off is independent of the other noises: −½ log(1 − R²) is then (n − 1) / (2 rows) or so."""
    left = np.log(np.diagonal(covariances, 0, 1, 2) * np.diagonal(np.linalg.inv(covariances), 0, 1, 2)) / 2
    soft = hit & (left > MOST_LEFT + hit.shape[1] / rows[:, None])
    return np.where(soft.any(0), -1, hit.sum(0))


def _through(curve: FittedFlow, rows: Split, whole: Moments) -> Moments:
    """The moments of the flow's outputs, as if from all of the domain's rows and not just the remembered ones.

    The remembered rows are first moved by the affine map that gives their linear part the whole domain's moments. The
    error that remains is that of the curved part alone, so the result is worth more rows than were kept.
    """
    y, z = rows.fit - rows.fit.mean(0), curve.outputs(rows.fit)[0]
    if whole.count <= len(y) or len(y) <= 2 * y.shape[1]:
        return Moments.of(z)
    slopes = np.linalg.lstsq(y, z - z.mean(0))[0]
    curved = z - z.mean(0) - y @ slopes
    root = np.vstack([whole.root @ slopes, curved / np.sqrt(len(y))])
    linear_share = 1 - np.trace(np.linalg.solve(np.cov(z.T), np.cov(curved.T))) / z.shape[1]
    count = 1 / (linear_share**2 / whole.count + (1 - linear_share**2) / len(y))
    return Moments(round(count), z.mean(0) + (whole.mean - rows.fit.mean(0)) @ slopes, root)


def _without_noise(domains: Domains, noise: np.ndarray) -> Domains:
    """Each covariance less the noise, or less as much of it as leaves every direction half of its variance."""
    largest = np.linalg.eigvals(np.linalg.solve(domains.covariances, noise)).real.max()
    return Domains(domains.means, domains.covariances - noise / max(1, 2 * largest), domains.weights)
