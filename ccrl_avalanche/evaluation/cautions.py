"""When a score says less than it seems to."""

from collections.abc import Mapping

CORRELATED = 0.5
"""From here, an estimate of one true latent earns half marks for another."""
LUCKY = 0.1
"""Noise scores this within domains of about 70 rows. It is more than most gaps between good methods."""


def cautions(figures: Mapping[str, float]) -> list[str]:
    """Sentences for the reader of what `score` gave."""
    found = []
    if (within := figures.get("truth_correlation_within", 0)) >= CORRELATED:
        found.append(
            f"Inside domains, two true latents are correlated by {within:.2f}. A blend of them scores well on both, "
            "so mcc and mcc_within flatter it, and DCI and MIG mark even a perfect estimate down."
        )
    elif (pooled := figures.get("truth_correlation", 0)) >= CORRELATED:
        found.append(
            f"Pooled over domains, two true latents are correlated by {pooled:.2f}. So mcc flatters a blend of them, "
            "and DCI and MIG mark even a perfect estimate down. Read mcc_within."
        )
    if (chance := figures.get("chance_mcc_within", 0)) >= LUCKY:
        found.append(f"There are so few test rows that pure noise would score at least {chance:.2f} in mcc_within.")
    return found
