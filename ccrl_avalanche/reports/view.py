"""The settings of a report."""

from pydantic import Field

from ccrl_avalanche.common.declared import Declared


class View(Declared):
    """What a comparison's report shows."""

    latent: int | None = Field(None, ge=1, description="Report the scores of this true latent alone.")
    scatter: bool = Field(False, description="Add each method's true-against-estimated grid.")
