"""Unmixing by a normalising flow. The search in `ica/flow/` chooses its kind of layer, depth and width."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ccrl_avalanche.common.errors import TrainingError
from ccrl_avalanche.evaluation.scores import unit
from ccrl_avalanche.ica.context import Context
from ccrl_avalanche.ica.dependence import dependence
from ccrl_avalanche.ica.flow.forms import KINDS, Form, blank
from ccrl_avalanche.ica.flow.prior import SHAPE_SIZE, from_normal, neg_log_prob
from ccrl_avalanche.ica.flow.sample import Sample
from ccrl_avalanche.ica.flow.search import Search
from ccrl_avalanche.ica.flow.selection import Candidate, Solution, guarded
from ccrl_avalanche.ica.representation import Representation
from ccrl_avalanche.ica.rows import thinned
from ccrl_avalanche.ica.settings import ROWS, SELECTION
from ccrl_avalanche.ica.steps import Unmix
from ccrl_avalanche.ica.unmix.linear import Linear

RANK = 1

FAINT = 0.03
"""An output hardly moves the columns if it does so by less than this share of the strongest, in variance."""
SHARP_FALL = 6.0
"""Curves alone give components whose variances fall gently. A fall by this factor marks where the causes end."""
FEWEST_CAUSES = 3
"""A fall that comes sooner is more likely that after one or two loud causes."""
MOST_NUMBERS = 2**23
"""Of the rows by which the invariant latents are chosen. It bounds the memory that wide rows take."""
POINTS, STEP = 200, 1e-3
"""The flow's slopes are taken at so many rows, as differences over this many deviations."""


@dataclass
class FittedFlow(Unmix, tag="flow"):
    """latents = projection · f(y), where f is a stack of invertible layers on the first `width` components of y.

    The other components pass through f, so it has as many outputs as y has components.
    """

    kind: str
    depth: int
    width: int
    weights: np.ndarray
    shape: np.ndarray
    """The shape of each output's prior, (4, outputs)."""
    location: np.ndarray
    """(domains, outputs). An invariant output has the same in every domain."""
    log_scale: np.ndarray
    changes: np.ndarray
    """Whether each output has a prior of its own in each domain."""
    projection: np.ndarray
    """(latents, outputs)."""

    def __post_init__(self) -> None:
        self.changing, self.domains = int(self.changes.sum()), len(self.location)

    @property
    def form(self) -> Form:
        return Form(self.kind, self.depth, self.width)

    def forward(self, x: np.ndarray) -> np.ndarray:
        return self.outputs(x)[0] @ self.projection.T

    def inverse(self, y: np.ndarray) -> np.ndarray:
        """Outputs that the latents leave open stay at their priors' locations."""
        usual = self.location[0]
        return self.inputs(usual + (y - self.projection @ usual) @ np.linalg.pinv(self.projection).T)

    def outputs(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """f(x), and each row's log |det ∂f/∂x|. Double precision keeps a row's result free of its batch."""
        z, log_det = blank(self.form).forward_with(torch.tensor(self.weights), torch.tensor(x[:, : self.width]))
        return np.hstack([z.numpy(), x[:, self.width :]]), log_det.numpy()

    def log_prob(self, x: np.ndarray, domains: np.ndarray) -> np.ndarray:
        """log p(x | u) = Σᵢ [log q((zᵢ − locationᵤᵢ) / scaleᵤᵢ; shapeᵢ) − log scaleᵤᵢ] + log |det ∂z/∂x|."""
        (z, log_det), shape, result = self.outputs(x), torch.tensor(self.shape), np.empty(domains.shape)
        for column, u in enumerate(domains.T):
            standard = torch.from_numpy((z - self.location[u]) * np.exp(-self.log_scale[u]))
            result[:, column] = log_det - (neg_log_prob(standard, shape).numpy() + self.log_scale[u]).sum(1)
        return result

    def sample(self, domain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = torch.from_numpy(rng.normal(size=(len(domain), len(self.changes))))
        standard = from_normal(noise, torch.tensor(self.shape)).numpy()
        return self.inputs(self.location[domain] + np.exp(self.log_scale[domain]) * standard)

    def independent_outputs(self, x: np.ndarray, domain: int) -> np.ndarray:
        return self.outputs(x)[0]

    def describe(self) -> str:
        return f"{self.depth} {self.kind} layers on {self.width} components"

    def figures(self) -> dict[str, float]:
        kinds = {
            f"flow_{kind}": int(kind == self.kind)
            for kind in list(KINDS)[1:]
            if kind == self.kind or KINDS[kind].follows_linear
        }
        return {"flow_depth": self.depth, "flow_width": self.width, **kinds}

    def inputs(self, z: np.ndarray) -> np.ndarray:
        x = blank(self.form).inverse_with(torch.tensor(self.weights), torch.tensor(z[:, : self.width]))
        return np.hstack([x.numpy(), z[:, self.width :]])


def fit(context: Context) -> FittedFlow | None:
    options, reduce, linear = context.options, context.earlier.reduce, context.simpler
    assert isinstance(linear, Linear)
    required = options.density_only or (options.layers, options.depth) != ("auto", "auto")
    if context.expects_graph or not (required or linear.domains > 1):
        return None
    outputs = [linear.independent_outputs(y, u) for u, y in enumerate(context.samples())]
    rows = context.effective_rows(outputs)
    if not required and not dependence(outputs, rows).is_clear(linear.changes):
        return None

    slowness = float((np.array([[len(z)] for z in outputs]) / rows).mean(0).max())
    last = context.previous and context.previous.unmix
    usable = isinstance(last, FittedFlow) and options.changing in ("auto", last.changing)
    flow = searched(context, last if isinstance(last, FittedFlow) and usable else None, slowness, linear)
    if options.changing == "auto" and reduce.is_linear:
        flow = replace(flow, changes=flow.changes & ~_are_errors(flow, context))
    y = thinned(np.concatenate(context.samples()), MOST_NUMBERS // len(context.earlier.clean.kept))
    flow.projection = projection(flow.outputs(y)[0], reduce.inverse(y), flow.changes, reduce.latents)
    gain = held_out_loss(linear, context) - held_out_loss(flow, context)
    return flow if required or gain > SELECTION.depth_cost * reduce.latents else None


@torch.no_grad()
def searched(context: Context, last: FittedFlow | None, slowness: float, linear: Linear | None) -> FittedFlow:
    """The best flow, from the `last` one if that still fits the components.

    With `linear`, its outputs are independent. Without, each domain has a Gaussian with a free covariance.
    """
    options, reduce, previous = context.options, context.earlier.reduce, context.previous
    generator = torch.Generator().manual_seed(int(context.rng.integers(2**62)))
    sample = Sample(context.components, reduce.dither, generator, options.device, slowness)
    asked, counted = None if options.changing == "auto" else options.changing, last.changing if last else 0
    suited = [name for name, kind in KINDS.items() if kind.follows_linear == (reduce.is_linear or reduce.latents == 1)]
    kinds = suited if options.layers == "auto" else [options.layers]
    search = Search(sample, _expected_causes(context), asked, kinds, options.depth, options.effort, counted, not linear)
    if last and previous and reduce.is_linear and _layout(previous) == _layout(context.earlier):
        solution = search.onward(warm_start(last, context), last.domains)
    else:
        # Where a few linear factors hold the columns, the curves are slight. Elsewhere a linear start is a poor one.
        start = torch.tensor(linear.matrix).float() if linear and reduce.noisy else None
        solution = search.afresh(start, options.density_only)
    if not math.isfinite(solution.loss):
        raise TrainingError("every start of the flow diverged")
    return _completed(solution, sample.columns)


def _expected_causes(context: Context) -> int:
    """Where every direction counts as a latent, those before the last sharp fall to a faint tail of variances.

    A curved surface has more components than causes. The search takes longer over a flow that is wider than its causes,
    and lets no more outputs change than there are causes.
    """
    options, reduce = context.options, context.earlier.reduce
    if options.latents != "auto" or reduce.noisy or not reduce.is_linear:
        return reduce.latents
    variances = np.square(reduce.gaussian.loadings).sum(0)
    least = max(FEWEST_CAUSES, 0 if options.changing == "auto" else options.changing)
    falls = [n for n in range(least, len(variances) - 1) if variances[n] < min(FAINT, variances[n - 1] / SHARP_FALL)]
    return max(falls, default=reduce.latents)


def slopes(flow: FittedFlow, context: Context, directions: np.ndarray) -> np.ndarray:
    """How the columns move along each of these directions of the outputs, at many rows: (directions, any)."""
    z = flow.outputs(thinned(np.concatenate(context.samples()), POINTS))[0]
    here, *moved = (context.earlier.reduce.inverse(flow.inputs(z + STEP * step)) for step in [0 * z[0], *directions])
    return (np.array(moved) - here).reshape(len(directions), -1) / STEP


def _are_errors(flow: FittedFlow, context: Context) -> np.ndarray:
    """Outputs that hardly move the columns, and that depend on the others.

    Rows on a curved surface fill more components than they have causes. The flow's further outputs only hold its own
    error, which differs between domains, but is no cause. The moves are those over all domains, since a true cause may
    be narrow inside each.
    """
    outputs = [flow.outputs(y)[0] for y in context.samples()]
    sizes = np.square(slopes(flow, context, np.diag(np.concatenate(outputs).std(0)))).sum(1)
    found = dependence(outputs, context.effective_rows(outputs))
    dependent = np.array([found.is_clear(one) for one in np.eye(len(sizes), dtype=bool)])
    return dependent & (sizes < FAINT * sizes.max())


def held_out_loss(unmix: Unmix, context: Context) -> float:
    """The mean over domains, under the same guard against outliers as ranks the flows."""
    losses = []
    for u, domain in enumerate(context.components):
        y = thinned(domain.held_out, ROWS.most_summarised)
        log_prob = unmix.log_prob(y, np.full((len(y), 1), u))[:, 0]
        losses.append(-guarded(torch.tensor(log_prob), torch.tensor(y).T).mean().item())
    return float(np.mean(losses))


def projection(outputs: np.ndarray, x: np.ndarray, changes: np.ndarray, latents: int) -> np.ndarray:
    """(latents, outputs): the changing outputs, then the invariant directions that move the columns of x most.

    Those directions are the leading right singular vectors of the correlations between columns and invariant outputs.
    """
    axes = np.eye(len(changes))
    changing, invariant = axes[changes], axes[~changes]
    if len(invariant) > latents - len(changing):
        directions = np.linalg.svd(unit(x).T @ unit(outputs[:, ~changes]), False).Vh[: latents - len(changing)]
        invariant = directions @ (invariant / outputs.std(0).clip(min=1e-12))
    return np.vstack([changing, invariant])


def warm_start(last: FittedFlow, context: Context) -> Candidate:
    """The last flow, as a start on the new components. It is the same map if it spans all of them.

    The earlier steps were fitted again, so old components = A · new components + b. Sending the origin and the unit
    vectors back to the columns, and on through the old steps, gives b and A. The first layer then takes them in.
    """
    assert context.previous is not None
    width = last.width
    points = np.vstack([np.zeros(len(last.changes)), np.eye(width, len(last.changes))])
    images = torch.tensor(context.previous.before("unmix").encode(context.earlier.decode(points))[:, :width])
    stack = blank(last.form)
    blocks = stack.split(torch.tensor(last.weights)[None].double())
    first = blocks["matrix"][0, 0].clone()
    blocks["bias"][0, 0] += first @ images[0]
    blocks["matrix"][0, 0] = first @ (images[1:] - images[0]).T
    weights = torch.cat([stack.join(blocks)[0], torch.tensor(last.shape[:, :width]).flatten()])
    return Candidate(last.form, weights.float().to(context.options.device))


def _layout(fitted: Representation) -> tuple[set[int], int, int, bool]:
    """The columns in use, and the numbers of components and of latents. A change in any calls for a new search."""
    return set(fitted.clean.kept), len(fitted.reduce.noise), fitted.reduce.latents, fitted.reduce.is_linear


def _completed(solution: Solution, columns: int) -> FittedFlow:
    """Components past the flow's width get a standard normal prior. So far, every output is a latent."""

    def padded(values: Tensor) -> np.ndarray:
        return np.pad(values.cpu().double().numpy(), ((0, 0), (0, columns - solution.form.width)))

    layers, shape = solution.weights.tensor_split([-SHAPE_SIZE * solution.form.width])
    return FittedFlow(
        *solution.form,
        weights=layers.cpu().double().numpy(),
        shape=padded(shape.view(SHAPE_SIZE, -1)),
        location=padded(solution.location),
        log_scale=padded(solution.scale.log()),
        changes=padded(solution.changes[None])[0].astype(bool),
        projection=np.eye(columns),
    )
