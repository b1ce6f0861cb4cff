"""Finds the choices in a folder, so that adding one takes one new file and no other edit."""

import pkgutil
from importlib import import_module
from types import ModuleType


def choices(folder: str) -> dict[str, ModuleType]:
    """The modules of one of the learner's folders, by name. Each has a `RANK`, and the simplest has the lowest."""
    package = import_module(f"{__package__}.{folder}")
    names = [found.name for found in pkgutil.iter_modules(package.__path__)]
    modules = {name: import_module(f"{package.__name__}.{name}") for name in names}
    return dict(sorted(modules.items(), key=lambda item: item[1].RANK))
