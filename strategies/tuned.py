"""The strategies' settings. `TUNED` holds the constructors' defaults, and `FOR_FLOW` those of a run on the flow."""

import tomllib
from importlib.resources import files

TUNED, FOR_FLOW = (
    tomllib.loads(files("ccrl_strategies").joinpath(name).read_text(encoding="utf-8"))
    for name in ("tuned.toml", "tuned_for_flow.toml")
)
