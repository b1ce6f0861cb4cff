"""The code behind a strategy, stream or model: a digest of it, and an import that is sure to run that very code.

Python imports a module once. Left to itself, a process would go on running a helper that has since been edited, and
the result would be stored under the new code's name.
"""

import ast
import hashlib
import importlib
import re
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import cache_from_source, resolve_name
from pathlib import Path
from types import ModuleType

import psutil

from ccrl_avalanche import IMPORTED_AT
from ccrl_avalanche.common.errors import InputError

CORE = Path(__file__).parents[1]
AFTER_A_RUN = ("reports", "sweeps", "cli")
"""The core's folders that a run never imports."""
KNOWN_BY_VERSION = {"avalanche", "nflows", "numpy", "scipy", "sklearn", "torch"}
COMPUTED_IMPORT = re.compile(rb"import_module|__import__")

_imported: dict[str, tuple[ModuleType, str]] = {}
"""Each module that we imported, with the digest that it and all that it imports had then."""
_plugin_folders: list[str] = []


def digest_of(files: Iterable[Path]) -> str:
    """Where the files lie does not count, and nor do comments, docstrings or layout in Python."""
    parts = (_parsed(file.read_bytes())[0] if file.suffix == ".py" else file.read_bytes() for file in set(files))
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(part).digest() for part in parts))).hexdigest()


def core_files() -> list[Path]:
    return sorted(file for file in CORE.rglob("*.py") if file.relative_to(CORE).parts[0] not in AFTER_A_RUN)


@cache
def core_digest() -> str:
    """Of the core as this process imported it. Unlike a plugin, it cannot be imported again."""
    files = core_files()
    if edited := [file for file in files if IMPORTED_AT < file.stat().st_mtime <= time.time()]:
        raise InputError(f"{edited[0]} has changed since ccrl_avalanche was imported: start Python again")
    return digest_of(files)


@dataclass(frozen=True)
class Module:
    file: Path | None
    """None for a package with no `__init__.py`."""
    settings: list[Path]
    """A package's TOML files."""
    imports: set[str]


class Source:
    """A module or a file, with every module that it may import. Nothing is run to find them.

    Installed libraries are left out, except for the `packages` that hold plugins.
    """

    def __init__(self, place: str, packages: Collection[str]) -> None:
        self.place, self.modules = place, dict[str, Module]()
        self.path = Path(place).resolve() if place.endswith(".py") else None
        self.packages = {*packages, place.partition(".")[0]}
        importlib.invalidate_caches()
        if self.path is None:
            self._visit(place)
        else:
            _search_first(self.path.parent)
            self._add(place, Module(self.path, [], set(_imports(self.path, ""))))
        self.digest = digest_of(self._files(place))

    def load(self) -> ModuleType:
        """Import it, after forgetting whatever this process has imported of an earlier version."""
        if self.path is not None:
            _search_first(self.path.parent)
        digests = {name: digest_of(self._files(name)) for name in self.modules}
        for name, module in self.modules.items():
            _drop_stale_bytecode(module.file)
            if name in sys.modules and not self._is_current(name, digests[name]):
                parent, _, child = name.rpartition(".")
                vars(sys.modules.get(parent, ModuleType(""))).pop(child, None)
                del sys.modules[name]
        loaded = importlib.import_module(self.place) if self.path is None else self._run_file(self.path)
        _imported.update({name: (sys.modules[name], digests[name]) for name in digests if name in sys.modules})
        return loaded

    def _run_file(self, path: Path) -> ModuleType:
        """Named by its digest, so that an edited file is run again and two of one name stay apart."""
        name = f"ccrl_user_{self.digest[:16]}"
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(path)
            try:
                exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]

    def _is_current(self, name: str, digest: str) -> bool:
        module, file = sys.modules[name], self.modules[name].file
        if file is not None and Path(getattr(module, "__file__", None) or "").resolve() != file.resolve():
            return False  # another folder's helper of the same name
        if name in _imported and _imported[name][0] is module:
            return _imported[name][1] == digest
        # Someone else imported it, at an unknown time since the process began.
        return all(file.stat().st_ctime < psutil.Process().create_time() for file in self._files(name))

    def _files(self, name: str) -> list[Path]:
        """Of this module and all that it imports, however indirectly."""
        found, waiting = dict[str, Module](), [name]
        while waiting:
            if (one := waiting.pop()) in self.modules and one not in found:
                found[one] = self.modules[one]
                waiting += found[one].imports
        return [file for module in found.values() for file in (module.file, *module.settings) if file]

    def _add(self, name: str, module: Module) -> None:
        self.modules[name] = module
        for imported in module.imports:
            self._visit(imported)

    def _visit(self, name: str) -> None:
        top, parent = name.partition(".")[0], name.rpartition(".")[0]
        if name in self.modules or top in {*sys.stdlib_module_names, *KNOWN_BY_VERSION, CORE.name, "__main__"}:
            return
        if (spec := _find(name)) is None:
            return
        file, folders = Path(spec.origin) if spec.has_location and spec.origin else None, _folders(spec)
        installed = any({"site-packages", "dist-packages"} & set(path.parts) for path in ([file] if file else folders))
        if installed and top not in self.packages:
            return
        imports = {parent} - {""}
        if file is not None and file.suffix == ".py":
            imports.update(_imports(file, name if folders else parent))
            if COMPUTED_IMPORT.search(file.read_bytes()):  # it could import any part of its package
                imports.update(_every_module(top))
        self._add(name, Module(file, [toml for folder in folders for toml in folder.glob("*.toml")], imports))


@lru_cache(1024)
def _parsed(source: bytes) -> tuple[bytes, list[ast.Import | ast.ImportFrom]]:
    """The syntax tree as text, without its docstrings, and the import statements at any depth."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # importing it will say what is wrong
        return source, []
    nodes = list(ast.walk(tree))
    for node in nodes:
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [
                line for line in body if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            ]
    return ast.dump(tree).encode(), [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]


def _imports(file: Path, package: str) -> Iterator[str]:
    """Names that may be modules. In `from a import b`, both a and a.b may be."""
    for statement in _parsed(file.read_bytes())[1]:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
            continue
        with suppress(ImportError):
            base = resolve_name("." * statement.level + (statement.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in statement.names))


def _every_module(package: str) -> Iterator[str]:
    for folder in _folders(_find(package)):
        for file in folder.rglob("*.py"):
            yield ".".join([package, *file.relative_to(folder).with_suffix("").parts]).removesuffix(".__init__")


def _find(name: str) -> ModuleSpec | None:
    """Unlike `importlib.util.find_spec`, it imports no parent package, and ignores what is imported already."""
    parent, _, child = name.rpartition(".")
    if parent:
        return PathFinder.find_spec(child, list(map(str, _folders(_find(parent)))))
    return next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)


def _folders(spec: ModuleSpec | None) -> list[Path]:
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]


def _search_first(folder: Path) -> None:
    """A plugin's neighbours come before those of other plugins, but never hide an installed module."""
    if str(folder) in _plugin_folders or str(folder) not in sys.path:
        _plugin_folders[:] = dict.fromkeys([str(folder), *_plugin_folders])
        sys.path[:] = [entry for entry in sys.path if entry not in _plugin_folders] + _plugin_folders


def _drop_stale_bytecode(file: Path | None) -> None:
    """Python checks bytecode by its source's size and the second of its last edit, and so can miss a quick one."""
    with suppress(OSError):
        if file is not None and (cached := Path(cache_from_source(str(file)))).stat().st_mtime <= file.stat().st_mtime:
            cached.unlink()
