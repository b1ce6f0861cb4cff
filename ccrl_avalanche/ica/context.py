"""What a choice may look at while it is fitted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ccrl_avalanche.ica.moments import Moments
from ccrl_avalanche.ica.options import Options
from ccrl_avalanche.ica.representation import Representation
from ccrl_avalanche.ica.rows import Split
from ccrl_avalanche.ica.steps import Step
from ccrl_avalanche.ica.time_order import Blocks, effective_rows, slowness


@dataclass(frozen=True)
class Context:
    raw: Sequence[Split]
    """Each domain's rows in the user's columns: the new ones, and what the memory recalls."""
    options: Options
    rng: np.random.Generator
    """The source of every random number."""
    earlier: Representation
    """The steps before this one, already fitted to these rows."""
    previous: Representation | None
    """All five steps of the last fit, if this is an update."""
    moments: Sequence[tuple[Moments, Moments]] = ()
    """Of all the fitted and held-out rows ever seen: at the reduce step of the columns, and later of the components."""
    expects_graph: bool = False
    """Whether the causal structure is asked for or was chosen last time, so that no flow need seek independent
    latents."""
    simpler: Step | None = None
    """The best of the simpler choices at this step."""
    components: Sequence[Split] = ()
    """Each domain as the reduce step leaves it. The later steps read these often, and wide rows are slow to reduce."""

    def up_to(self, step: str) -> Context:
        """The same, as that step saw it, less the moments."""
        return replace(self, earlier=self.earlier.before(step), moments=())

    def with_components(self) -> Context:
        clean, reduce, encode = self.earlier.clean, self.earlier.reduce, self.earlier.before("unmix").encode
        components = []
        for domain in self.raw:
            rows = domain.map(encode)
            kept = domain.kept_blocks and domain.kept_blocks.map(lambda x: reduce.straight(clean.forward(x)))
            components.append(replace(rows, kept_blocks=kept or rows.blocks()))
        return replace(self, components=components)

    def samples(self, through: Representation | None = None, with_held_out: bool = False) -> list[np.ndarray]:
        """Enough rows of each domain for a summary, as the earlier steps leave them, or as `through` does."""
        if through is None and self.components:
            return [self.earlier.after_reducing(domain.sample(with_held_out)) for domain in self.components]
        return [(through or self.earlier).encode(domain.sample(with_held_out)) for domain in self.raw]

    def blocks(self) -> list[Blocks]:
        """Each domain's time order, in its components."""
        return [domain.blocks() for domain in self.components]

    def effective_rows(
        self, outputs: Sequence[np.ndarray], with_held_out: bool = False, counts: Sequence[int] | None = None
    ) -> np.ndarray:
        """What these outputs of the `samples`, or so many rows like them, are worth as independent rows.

        The result is (domains, outputs). Only means of the rows are kept in their order, so each output is taken to be
        as slow as its linear part in each domain.
        """
        parts, variances = [], []
        for y, z, blocks in zip(self.samples(with_held_out=with_held_out), outputs, self.blocks(), strict=True):
            slopes = np.linalg.lstsq(y - y.mean(0), z - z.mean(0), rcond=1e-6)[0]
            parts.append(replace(blocks, means=blocks.means @ slopes))
            variances.append(z.var(0))
        rows = np.array(counts or list(map(len, outputs)))[:, None]
        return effective_rows(
            rows, np.maximum([[one.rows] for one in parts], rows), slowness(parts, np.array(variances))
        )
