"""A structure for latents that cause one another, where each domain sets a few of them from outside.

If the domains are not Gaussian as they are, a flow makes them so. Their means and covariances then give each domain's
targets, the latents and the graph. `ica/causal/` has the methods.
"""

from dataclasses import dataclass

import numpy as np

from ccrl_avalanche.ica.causal.fitting import fit_mechanisms
from ccrl_avalanche.ica.causal.mechanisms import Mechanisms
from ccrl_avalanche.ica.causal.targets import MOST_RESTARTED, find_targets
from ccrl_avalanche.ica.context import Context
from ccrl_avalanche.ica.dependence import correlation, dependence, whitened
from ccrl_avalanche.ica.joint_diagonalisation import Domains
from ccrl_avalanche.ica.settings import SELECTION
from ccrl_avalanche.ica.steps import Structure, Unmix
from ccrl_avalanche.ica.structure.independent import Independent
from ccrl_avalanche.ica.unmix.flow import FittedFlow, held_out_loss, searched

RANK = 2

FEWEST_DOMAINS = 3
"""Any two Gaussians differ only in independent latents, so two domains are no evidence of an edge."""
MOST_OUTPUTS = 40
"""Testing the edges takes a Hessian whose size grows with the fourth power of this."""
MOST_TARGETS = 1.5
"""A domain may on average target this many latents, or half of them. With more, few mechanisms are seen to persist."""
SURE = 0.99
"""Independent latents are given up only for an edge that is this probable."""


@dataclass
class Causal(Structure, tag="causal"):
    """Its `unmixing` gives the latents, so they stay as they are."""

    effects: np.ndarray
    confidence: np.ndarray
    ambiguity: np.ndarray
    interventions: np.ndarray
    """For each changing latent, how many domains cut it off from its parents. It is -1 if some failed to."""
    unmixing: Mechanisms | None

    caveat = (
        "The latents appear to cause one another. Each domain is taken to cut its targets off from their parents. One "
        "that only changes how its target responds looks the same, unless another domain has that target too."
    )

    def forward(self, x: np.ndarray) -> np.ndarray:
        return x

    def inverse(self, y: np.ndarray) -> np.ndarray:
        return y

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        return self.effects, self.confidence

    def measures(self, unmixed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return unmixed | {
            "ambiguity": self.ambiguity,
            "interventions": self.interventions,
        }

    def figures(self) -> dict[str, float]:
        return {"graph_edges": int(np.count_nonzero(self.effects))}

    def describe(self) -> str:
        return f"a causal graph of {np.count_nonzero(self.effects)} edges"


def fit(context: Context) -> Causal | Independent | None:
    options, rival, components = context.options, context.earlier.unmix, context.up_to("unmix")
    forced = options.structure == "causal"
    if options.structure == "independent" or len(context.raw) < (2 if forced else FEWEST_DOMAINS):
        return None
    samples = components.samples()
    if not 2 <= samples[0].shape[1] <= MOST_OUTPUTS:
        return None
    outputs = [rival.independent_outputs(y, u) for u, y in enumerate(samples)]
    rows = components.effective_rows(outputs)
    if not forced and not _is_worth_trying(outputs, rows, rival):
        return None

    slowness = float((np.array([[len(y)] for y in samples]) / rows).mean(0).max())
    # A flow that sought independent latents has already made the domains nearly Gaussian, so it shows their targets.
    if isinstance(rival, FittedFlow) and not forced:
        hit = fit_mechanisms(context, rival, slowness).mechanisms.hit
        if hit.any(0).sum() < 2 or not _are_few(hit):
            return None
    fits = [fit_mechanisms(context, None, slowness)]
    if dependence(list(map(whitened, samples)), rows).is_clear():
        last = context.previous and context.previous.unmix
        flow = searched(components, last.flow if isinstance(last, Mechanisms) else None, slowness, None)
        fits.append(fit_mechanisms(context, flow, slowness))
    found = min(fits, key=lambda one: _cost(one.mechanisms, components))
    hit = found.mechanisms.hit
    sparse = _are_few(hit) and hit.sum(1).max() <= hit.any(0).sum() / 2 + 1
    better = sparse and _cost(found.mechanisms, components) < _cost(rival, components)
    if forced or (better and found.confidence.max(initial=0) > SURE):
        return Causal(*found)
    # With no sure edge, single targets still fix a rotation that the unmix step had to leave open.
    are_single = hit.sum(1).max() == 1 and hit.any(0).sum() >= rival.changing
    return Independent(found.mechanisms) if better and are_single and not context.expects_graph else None


def _are_few(hit: np.ndarray) -> bool:
    """Whether the domains have few enough targets on average, from which latents each one hits."""
    return bool(hit.sum() / (len(hit) - 1) <= max(MOST_TARGETS, hit.any(0).sum() / 2))


def _is_worth_trying(outputs: list[np.ndarray], rows: np.ndarray, rival: Unmix) -> bool:
    """Whether the rival's outputs correlate or, where too few domains pin them down, seem to change one at a time."""
    covariances = np.array([np.cov(z.T) for z in outputs])
    if correlation(covariances, rows).is_clear(rival.changes):
        return True
    if not 1 < rival.changing < len(outputs) <= 2 * rival.changing or rows.shape[1] > min(
        MOST_RESTARTED, rows.min() / 2
    ):
        return False
    domains = Domains(np.array([z.mean(0) for z in outputs]), covariances, rows.min(1) / rows.min(1).sum())
    return bool(find_targets(domains, rows.min(1), thorough=False).hit.sum() < len(outputs) + 1)


def _cost(unmix: Unmix, components: Context) -> float:
    """The held-out loss, and a charge for a flow."""
    return held_out_loss(unmix, components) + (0 if unmix.is_linear else SELECTION.depth_cost * len(unmix.changes))
