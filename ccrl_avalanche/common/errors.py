"""Failures that the command line reports in one line, with no traceback."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any


class CCRLError(Exception):
    """Base of the errors below."""


class InputError(CCRLError, ValueError):
    """A name, setting, array or folder that cannot be used."""


class TrainingError(CCRLError, RuntimeError):
    """Training reached a state from which no result can be trusted."""

    @classmethod
    def at(cls, template: Any, cause: str) -> TrainingError:
        """An error that names the template's present domain and step, counted from 1."""
        domain, step = template.clock.train_exp_counter + 1, template.clock.train_exp_iterations + 1
        return cls(f"{cause} at domain {domain}, step {step}; try a lower learning rate or rescaled data")


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a misspelt name, with the nearest right one and then all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    return InputError(f"unknown {kind} {name!r}.{hint} Known: {', '.join(names) or 'none'}")
