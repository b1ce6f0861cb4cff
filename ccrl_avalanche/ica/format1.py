"""Turns what format 1 stored into today's steps, with the same map from rows to latents.

Format 1 kept the reduce, unmix and read-out steps in the state of one PyTorch module, and named its kind of layer by a
number. Its objects arrive here as dicts of their attributes.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ccrl_avalanche.common.state import revived
from ccrl_avalanche.ica.clean.standardise import Standardise
from ccrl_avalanche.ica.learner import Learner
from ccrl_avalanche.ica.read_out.aligned import Aligned
from ccrl_avalanche.ica.reduce.principal_components import PrincipalComponents
from ccrl_avalanche.ica.representation import STEPS, Representation
from ccrl_avalanche.ica.rows import Split
from ccrl_avalanche.ica.structure.independent import Independent
from ccrl_avalanche.ica.structure.sparse_shifts import LeadingComponents, SparseShifts
from ccrl_avalanche.ica.unmix.flow import FittedFlow

KINDS = ("hinge", "coupling")


def migrate_model(state: Mapping[str, Any]) -> dict[str, Any]:
    """The content of a model file."""
    fitted = state["fitted"]
    steps = migrate_flow(state["flow"]).steps | {"clean": revived(Standardise, fitted["basis_"])}
    if state["shifts"] is not None:
        shifts = steps["structure"] = revived(SparseShifts, state["shifts"])
        matrix, offset = steps["read_out"].matrix, steps["read_out"].offset
        steps["read_out"] = Aligned(matrix, np.zeros_like(offset))
        if state["linear"]:
            shifts.unmixing = LeadingComponents(len(offset), len(steps["reduce"].noise))
        else:  # the offset was added before the shifts were read
            shifts.centre = shifts.centre - offset
    learner = Learner(fitted["seed_"], fitted["domains_"], None, Representation(steps), fitted["summary_"])
    kept = {name: state[name] for name in ("parameters", "columns", "memory")}
    return kept | {"learner": learner, "width": fitted["n_features_in_"], "sources": fitted["sources_"]}


def migrate_memory(state: Mapping[str, Any]) -> dict[str, Split]:
    """The content of a memory file."""
    return {label: Split(fit.numpy(), held_out.numpy()) for label, (fit, held_out) in state.items()}


def migrate_flow(weights: Mapping[str, Any]) -> Representation:
    """The state dict of a flow, which read its columns as they came."""
    old = {name: tensor.double().numpy() for name, tensor in weights.items()}
    (kind, depth, width), changes = weights["form_code"].tolist(), weights["changes"].numpy()
    (latents, columns), domains = old["readout"].shape, sum(name.startswith("domains.") for name in old)
    priors = np.stack([np.where(changes, old[f"domains.{u}"], old["common"]) for u in range(domains)], 1)
    location, log_scale = priors
    every, form = np.arange(columns), (KINDS[kind], depth, width)
    steps = (
        revived(Standardise, {"centre": np.zeros(columns), "scale": np.ones(columns), "source": every, "kept": +every}),
        PrincipalComponents(old["centre"], old["whitener"], latents, np.zeros(columns)),
        FittedFlow(*form, old["stack.weights"], old["shape"], location, log_scale, changes, old["readout"], np.nan),
        Independent(),
        Aligned(np.eye(latents), old["offset"]),
    )
    return Representation(dict(zip(STEPS, steps, strict=True)))
