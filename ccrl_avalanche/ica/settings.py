"""The learner's constants, each with its reason. They were tuned on seeds from 100 up.

What users choose is in `options.py`. A constant that serves one choice at one step is in that choice's file.
Losses are in nats: natural logarithms of a density.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class RowSettings:
    """Which of a domain's rows are used, and for what."""

    held_out_share: float = 1 / 6
    """Of a memory of 256 rows this leaves 43, which is enough to rank fits over several domains."""
    fewest_to_split: int = 4
    """Three rows give a mean and a variance, and one more is held out."""
    most_fitted: int = 16_384
    """More rows of a domain than this no longer improve a fit."""
    most_summarised: int = 1024
    """Means, variances and scores need no more rows of a domain, so their cost does not grow with its size."""
    wide: int = 256
    """With more columns than this, even a covariance is taken from `most_summarised` rows."""
    most_of_signals: int = 1536
    """Rows of all domains together that give a signal's leading 64 directions nearly as well as all rows would."""
    most_missing: float = 0.8
    """A column with a larger share of a domain's cells missing counts as absent from that domain."""
    fewest_complete: int = 15
    """Rows with gaps are left out of a fit if this many complete rows a column remain."""
    least_complete: float = 0.4
    """They must also be this share of the rows, so that little is lost."""
    most_doubt: float = 0.3
    """A domain whose absent columns hide more of some component's variance cannot show how causes are mixed."""


@dataclass(frozen=True)
class ObjectiveSettings:
    """The penalties that are added to a flow's negative log-likelihood."""

    change_cost: float = 0.15
    """Where the count is inferred, a latent pays up to this much a row for having a prior in each domain.
    Without it, a change would spread over all of the latents."""
    curvature_weight: float = 0.015
    """Keeps needless nonlinearities straight, and so free to move where they are needed."""
    shape_decay: float = 0.002
    """Draws each prior's shape towards a Gaussian, where the rows say little about it."""


@dataclass(frozen=True)
class DescentSettings:
    """How a batch of starts is trained."""

    batch_rows: int = 288
    """Rows in a step, shared evenly among the domains. At this size a step costs little more than its overhead."""
    fewest_batch_rows: int = 32
    """Of each domain in a step, since the priors take their moments from those rows."""
    most_batch_domains: int = 12
    """A step takes so many at random, so that its cost does not grow with their number."""
    fewest_fisher_rows: int = 16
    """Of each domain, in an estimate of the Fisher matrix."""
    most_fisher_domains: int = 96
    """That takes many more domains than a step does, since one narrow domain can set most of the curvature."""
    cull_at: float = 0.5
    """After this share of the steps, a start that is far behind seldom catches up."""
    momentum: float = 0.9
    """Averages the noise of about ten batches."""
    last_regularisation: float = 0.005
    """What is left of a start's regularisation at the end, to pin the directions that the likelihood ignores."""
    most_dense_weights: int = 900
    """The natural gradient factorises a matrix of this side. A flow with more weights is called large."""
    fisher_every: int = 30
    """Steps between estimates of the Fisher matrix, each of which costs as much as many steps."""
    fisher_share: float = 0.001
    """Of each diagonal entry, added to it. Without it, float32's rounding can leave a large one with no factor."""
    fisher_damping: float = 0.05
    """Added to the Fisher matrix's diagonal. It limits the step in directions on which the rows are silent."""
    soap_every: int = 20
    """Steps between SOAP's eigendecompositions, which change slowly and cost much."""
    soap_decay: float = 0.97
    """SOAP's running averages span about 30 steps, since a whole descent has only a few hundred."""
    soap_rate: float = 0.12
    """Scales SOAP's step, so that a start's rate suits both kinds of descent."""


@dataclass(frozen=True)
class SelectionSettings:
    """How held-out rows rank the fitted starts."""

    outlier_share: float = 1e-3
    """A row is scored under a mixture of the flow and this share of a Cauchy density. Otherwise one row on the
    wrong side of a kink, in a narrow domain, would outweigh all the others."""
    least_change: float = 0.03
    """A latent changes if a prior in each domain gains this much a row. Less can be the map's own error."""
    change_errors: float = 2.0
    """The gain must also be this many standard errors, which matters when few rows are held out."""
    added_latent_cost: float = 0.1
    """What a solution must gain a row for each changing latent more than before, so that chance adds none."""
    depth_cost: float = 0.01
    """What twice the depth must gain a row and latent. Without it, chance alone would deepen the flow."""
    least_dependence: float = 0.005
    """The flow is tried if the linear map's other outputs explain this share of a changing one's variance."""
    dependence_errors: float = 3.5
    """That share must also be this many standard errors, so that chance seldom starts a search."""


@dataclass(frozen=True)
class SearchSettings:
    """Which flows are tried, and for how long."""

    widest: int = 4
    """Components that a flow may span for each latent. A change can lie past the leading ones, but each costs."""
    most_matrix_weights: int = 25_000
    """No flow is deepened past this many weights in its matrices, which bounds a fit's time on a wide table."""
    starts_by_size: tuple[tuple[int, int], ...] = ((200, 8), (500, 5), (DescentSettings.most_dense_weights, 3))
    """Up to so many weights, a batch has so many starts. Small flows share the overhead of a step."""
    fewest_steps: int = 250
    """A shallow flow settles in this many steps."""
    steps_a_layer: int = 60
    """A deep one needs this many for each layer."""
    jitter: float = 0.3
    """Noise on each layer's log curvature, so that two children of one parent may keep different layers."""
    progress: float = 0.02
    """A winner that beats its polished parent by this much a row and latent has found a better optimum."""
    most_generations: int = 3
    """Such a winner parents another batch, up to this many batches, which bounds the time of an update."""
    surviving: float = 0.4
    """The share of a batch's new starts that go on after the cull."""
    near: float = 0.04
    """A family that trails by more than this a row and latent, at one depth, does not win at the next."""
    least_unexplained: float = 0.006
    """If the others explain less of each changing output's variance, a better flow would add under 0.005 to a score."""
    doubt: float = 0.5
    """Standard errors that are added to that share, so that few rows do not end a search by chance."""
    settled_domains: int = 12
    """With more, an update only polishes the flow, unless it is the challengers' turn or a new domain misfits."""
    misfit: float = 0.1
    """A domain misfits if the others explain this share of a changing output's variance there."""
    fewest_domains: int = 3
    """One domain or two say little about the layers, and a form chosen on them would be slow to dislodge."""


@dataclass(frozen=True)
class DiagnosisSettings:
    """How `inspect` checks a model."""

    errors: float = 2.5
    """Standard errors of a dependence that are put down to chance."""
    curved_weight: float = 0.2
    """Under a linear map, a curved dependence is a sign of sensors that bend a little, which does far less harm."""
    faster_products: float = 1.6
    """The product of two slow series forgets its past sooner than either does, by a factor of 1.4 to 2."""
    misfit_weight: float = 1.0
    """A correlation that the fit leaves over stands for about as much again that it has absorbed as a rotation."""
    spare_domains: int = 3
    """A linear map needs this many domains more than changing latents. With fewer, each domain could have changed a
    different cause in a graph, and independent latents would fit nearly as well."""
    least_clarity: float = 0.92
    """This leaves room above 0.85, which a trusted latent should reach, for the errors other than noise."""
    most_dependence: tuple[float, float] = (0.002, 0.005)
    """For a linear map, and for a flow, which has errors of its own. A fit absorbs most of a real dependence as a
    rotation, so what remains is small even where the harm is large. Chosen on generated cases, like the next."""
    most_ambiguity: float = 0.08
    """A latent that holds this share of others still correlates 0.96 with its cause."""
    repeats: int = 2
    """Independent fits of a flow. One may end in a poor optimum, so a second is tried where it disagrees."""
    agreed: float = 0.9
    """A latent of a flow must correlate this well, inside domains, with one of theirs."""
    settled: float = 0.05
    """An edge whose probability is this near to 0 or 1 needs no further domain."""
    drivers: int = 3
    """The columns named for each latent, as many as fit on a line."""


ROWS = RowSettings()
OBJECTIVE = ObjectiveSettings()
DESCENT = DescentSettings()
SELECTION = SelectionSettings()
SEARCH = SearchSettings()
DIAGNOSIS = DiagnosisSettings()
