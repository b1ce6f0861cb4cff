"""An autoencoder, for wide rows that lie near a curved surface of a few dimensions, such as images and spectra.

A moving object takes dozens of linear factors, though it has only two coordinates. So the rows' leading principal
components go through a small network down to one number for each dimension of the surface. Those numbers are some
smooth mixture of the causes, which the unmix step then parts. It is trained afresh at every update, on the memory and
the new rows, since a layout that suited the first domains can be folded where later ones lie.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.spatial import KDTree
from sklearn.utils.extmath import randomized_svd

from ccrl_avalanche.ica.context import Context
from ccrl_avalanche.ica.factor_analysis import ANALYSIS, Analysis
from ccrl_avalanche.ica.flow.sample import Sample
from ccrl_avalanche.ica.gaps import Gaussian
from ccrl_avalanche.ica.moments import Moments
from ccrl_avalanche.ica.networks import Networks, through, trained
from ccrl_avalanche.ica.reduce.factors import Factors, factors
from ccrl_avalanche.ica.representation import Representation
from ccrl_avalanche.ica.rows import Split, thinned
from ccrl_avalanche.ica.steps import Reduce

RANK = 1


@dataclass(frozen=True)
class AutoencoderSettings:
    fewest_columns: int = 64
    """With fewer, a flow can straighten the surface by itself, and each column can still be checked as a sensor."""
    components: int = 64
    """The networks see so many. Further ones hold fine detail, which says little more about the causes."""
    rows_a_component: int = 4
    """With fewer rows than this for each, the components would come near to being the rows themselves."""
    fewest_rows: int = 100
    """Fewer cannot trace a surface."""
    most_latents: int = 12
    """A few thousand rows cannot fill a surface of more dimensions."""
    least_bend: float = 0.02
    """As many linear components as the surface has dimensions must leave this share of the others' variance."""
    most_left: float = 0.35
    """The autoencoder is chosen if it leaves less than this share of what as many linear components leave."""
    worth: float = 2.0
    """A latent must divide the held-out error by this. A true one divides it by 5 or more, and a needless one by
    1.3."""
    least_share: float = 0.005
    """No latent is added to a code that leaves less of the variance. That little can be the networks' own error."""
    neighbours: int = 10
    """By which a surface's dimension is guessed. More would span its curves, and fewer would measure the noise."""
    steps: int = 2500
    """Of the training that counts."""
    trial_steps: int = 700
    """Enough to tell whether a number of latents will do."""
    strange: float = 4.0
    """A row is strange if its error is this many times one that 99 in 100 held-out rows stay under."""
    step: float = 1e-4
    """The decoder's slopes are differences over this many deviations."""


AUTOENCODER = AutoencoderSettings()


@dataclass(frozen=True)
class Autoencoder(Reduce, tag="autoencoder"):
    """y = encoder(sizes · principal(x)). The encoder's last layer whitens the code, and the decoder's first undoes
    that."""

    principal: Factors
    sizes: np.ndarray
    """Each principal component's deviation over the first one's."""
    encoder: list[np.ndarray]
    decoder: list[np.ndarray]
    slopes: np.ndarray
    """The regression of y on 1 and the principal components."""
    level: float
    """The variance that is left in a column, on average."""
    usual: float
    """The mean squared error that 99 in 100 held-out rows stay under."""
    latents: int
    dither: np.ndarray
    noise: np.ndarray

    noisy = False
    is_linear = False
    caveat = "An autoencoder found the latents' surface. A cause that changes the rows only faintly may be missed."

    @property
    def gaussian(self) -> Gaussian:
        return self.principal.gaussian

    def forward(self, x: np.ndarray) -> np.ndarray:
        return _through(self.encoder, self.principal.forward(x) * self.sizes)

    def inverse(self, y: np.ndarray) -> np.ndarray:
        return self.principal.inverse(_through(self.decoder, y) / self.sizes)

    def straight(self, x: np.ndarray) -> np.ndarray:
        return self.slopes[0] + self.principal.forward(x) @ self.slopes[1:]

    def is_strange(self, x: np.ndarray) -> np.ndarray:
        return np.nanmean(np.square(x - self.inverse(self.forward(x))), 1) > AUTOENCODER.strange * self.usual

    def log_rest(self, x: np.ndarray) -> np.ndarray:
        """With J the decoder's Jacobian, the surface has √det JᵀJ times the code's volume. The rest is Gaussian."""
        y, step = self.forward(x), AUTOENCODER.step
        here, *moved = (_through(self.decoder, y + step * along) for along in [0, *np.eye(self.latents)])
        slopes = np.linalg.norm(self.principal.loadings[:, 0]) * (np.stack(moved, 1) - here[:, None]) / step
        spare, squares = np.isfinite(x).sum(1) - self.latents, np.nansum(np.square(x - self.inverse(y)), 1)
        log_volume = np.linalg.slogdet(slopes @ slopes.mT).logabsdet
        return -(log_volume + squares / self.level + spare * np.log(2 * np.pi * self.level)) / 2

    def draw_rest(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(0, np.sqrt(self.level), (rows, len(self.principal.centre)))

    def describe(self) -> str:
        return f"an autoencoder from {len(self.sizes)} principal components to {self.latents} numbers"

    def figures(self) -> dict[str, float]:
        return {"autoencoder_error": self.level}


def fit(context: Context) -> Autoencoder | None:
    options, clean, linear = context.options, context.earlier.clean, context.simpler
    assert isinstance(linear, Factors)
    least = max(1, *(0 if asked == "auto" else asked for asked in (options.latents, options.changing)))
    rows = sum(len(domain.fit) for domain in context.raw)
    is_wide = clean.kind == "images" or len(clean.kept) >= AUTOENCODER.fewest_columns
    if not is_wide or rows < AUTOENCODER.fewest_rows or len(linear.noise) <= 2 * least:
        return None
    principal = _principal(Moments.pooled([fitted for fitted, _ in context.moments]))
    sizes = np.sqrt(principal.noise[0] / principal.noise)
    encode = Representation({"clean": clean, "reduce": principal}).encode
    domains = [domain.map(lambda x: encode(x) * sizes) for domain in context.raw]
    leading = np.concatenate([domain.sample() for domain in domains])[:, : len(linear.noise)]
    guess = max(least, round(dimension(leading))) if options.latents == "auto" else options.latents
    variances = leading.var(0)
    is_bent = 2 * guess < len(linear.noise) and variances[guess:].sum() > AUTOENCODER.least_bend * variances.sum()
    if guess > AUTOENCODER.most_latents or not is_bent:
        return None

    generator = torch.Generator().manual_seed(int(context.rng.integers(2**62)))
    sample = Sample(domains, 0 * sizes, generator, options.device)
    held_out = torch.cat(sample.held_out, 1)
    noise = principal.noise[0] * len(sizes)  # which no code can rebuild

    def beyond_noise(errors: torch.Tensor) -> float:
        return max(errors.mean().item() - noise, noise / 4)

    @cache
    def networks(count: int, steps: int) -> Networks:
        return trained(sample, count, math.ceil(options.effort * steps))

    def error(count: int, steps: int) -> float:
        return beyond_noise(networks(count, steps).errors(held_out))

    def most_error(count: int) -> float:
        return AUTOENCODER.most_left * beyond_noise(held_out[count:].square().sum(0))

    before, latents = context.previous and context.previous.reduce, guess
    if options.latents == "auto" and not (isinstance(before, Autoencoder) and before.latents == guess):
        if error(guess, AUTOENCODER.trial_steps) > AUTOENCODER.worth * most_error(guess):
            return None
        latents = _count(error, guess, least, AUTOENCODER.least_share * variances.sum())
    if error(latents, AUTOENCODER.steps) > most_error(latents):
        return None
    return _completed(principal, sizes, networks(latents, AUTOENCODER.steps), domains, context)


def dimension(points: np.ndarray) -> float:
    """The likeliest dimension of a surface with these points on it (Levina and Bickel, 2004).

    In d dimensions, with rⱼ the distance to the j-th of k nearest neighbours, log(rₖ / rⱼ) has a mean of 1 / d.
    """
    points = np.unique(thinned(points, 4096).round(9), axis=0)
    if len(points) <= AUTOENCODER.neighbours:
        return math.prod(points.shape)
    distances = KDTree(points).query(thinned(points, 1024), AUTOENCODER.neighbours + 1)[0][:, 1:]
    return float(1 / np.log(distances[:, -1:] / distances[:, :-1]).mean().clip(min=1e-3))


def _count(error: Callable[[int, int], float], guess: int, least: int, faintest: float) -> int:
    """From the guess, drop latents that are not worth their place. If there are none, add those that are.

    A short training can leave a fold, which one more latent would hide. So a code is trained in full before it grows.
    """
    count, short = guess, AUTOENCODER.trial_steps
    while count > least and error(count - 1, short) < AUTOENCODER.worth * error(count, short):
        count -= 1
    while guess <= count < AUTOENCODER.most_latents:
        if (left := error(count, AUTOENCODER.steps)) < faintest or left < AUTOENCODER.worth * error(count + 1, short):
            break
        count += 1
    return count


def _principal(pooled: Moments) -> Factors:
    """Probabilistic principal components: factors with one noise level for all columns."""
    columns = len(pooled.mean)
    count = min(AUTOENCODER.components, pooled.count // AUTOENCODER.rows_a_component, columns * 3 // 4)
    _, deviations, axes = randomized_svd(pooled.root.astype(np.float32), max(1, count), n_iter=3, random_state=0)
    variances = np.square(deviations, dtype=float)
    level = max(ANALYSIS.least_signal_noise, (pooled.variance.sum() - variances.sum()) / max(1, columns - count))
    analysis = Analysis(np.full(columns, level), variances / level, axes.T.astype(float))
    return factors(pooled.mean, analysis, count, noisy=True)


def _completed(
    principal: Factors, sizes: np.ndarray, networks: Networks, domains: Sequence[Split], context: Context
) -> Autoencoder:
    """Whiten the code, and measure what it leaves of the held-out rows."""
    encoder, decoder = ([one.cpu().double().numpy() for one in layers] for layers in networks)
    scores = np.concatenate([domain.sample() for domain in domains])
    code = _through(encoder, scores)
    values, axes = np.linalg.eigh(np.atleast_2d(np.cov(code.T)))
    mean, undo = code.mean(0)[:, None], (axes * np.sqrt(values.clip(min=1e-12)))[:, ::-1]
    encoder[-2:] = np.linalg.solve(undo, encoder[-2]), np.linalg.solve(undo, encoder[-1] - mean)
    decoder[:2] = decoder[0] @ undo, decoder[1] + decoder[0] @ mean
    slopes = np.linalg.lstsq(np.insert(scores / sizes, 0, 1, 1), _through(encoder, scores))[0]

    errors = []
    for raw, domain in zip(context.raw, domains, strict=True):
        x, y = (thinned(one.held_out, AUTOENCODER.fewest_rows) for one in (raw, domain))
        rebuilt = principal.inverse(_through(decoder, _through(encoder, y)) / sizes)
        errors += list(np.nanmean(np.square(context.earlier.clean.forward(x) - rebuilt), 1))
    level, usual, count = float(np.mean(errors)), float(np.quantile(errors, 0.99)), len(undo)
    return Autoencoder(principal, sizes, encoder, decoder, slopes, level, usual, count, *np.zeros((2, count)))


def _through(layers: list[np.ndarray], x: np.ndarray) -> np.ndarray:
    """In double precision, so that a row's result does not depend on the batch that it is in."""
    return through([torch.tensor(one) for one in layers], torch.tensor(x).T).T.numpy()
