"""The strategies' default settings, as `benchmarks/studies/tune.py` chose them."""

import tomllib
from importlib.resources import files

TUNED = tomllib.loads(files("ccrl_strategies").joinpath("tuned.toml").read_text(encoding="utf-8"))
