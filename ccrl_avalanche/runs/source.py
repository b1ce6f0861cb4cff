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
from collections.abc import Collection, Iterable, Iterator, Mapping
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


@dataclass(frozen=True)
class Module:
    files: list[Path]
    """Its source, unless it is a package with no `__init__.py`. Then, for a package, its TOML files."""
    imports: set[str]
    digest: str


_imported: dict[str, tuple[ModuleType, Module]] = {}
"""Each module that we imported, and what its files were then."""
_plugin_folders: list[str] = []


def digest_of(files: Iterable[tuple[str, Path]]) -> str:
    """Of files, each under a name. Comments, docstrings and layout in Python do not count."""
    parts = (
        (name, _parsed(file.read_bytes())[0] if file.suffix == ".py" else file.read_bytes()) for name, file in files
    )
    return _hash(sorted(parts))


def core_files() -> list[Path]:
    return sorted(file for file in CORE.rglob("*.py") if file.relative_to(CORE).parts[0] not in AFTER_A_RUN)


@cache
def core_digest() -> str:
    """Of the core as this process imported it. Unlike a plugin, it cannot be imported again."""
    files = core_files()
    if edited := [file for file in files if IMPORTED_AT < file.stat().st_mtime <= time.time()]:
        raise InputError(f"{edited[0]} has changed since ccrl_avalanche was imported: start Python again")
    return digest_of((file.relative_to(CORE).as_posix(), file) for file in files)


class Source:
    """A module or a file, with every module that it may import. Nothing is run to find them.

    Installed libraries are left out, except for its own package and the `packages` that hold plugins.
    """

    def __init__(self, place: str, packages: Collection[str]) -> None:
        self.path = Path(place).resolve() if place.endswith(".py") else None
        self.name, self.modules = "" if self.path else place, dict[str, Module]()
        """A file has no name here, since where it lies does not count."""
        importlib.invalidate_caches()
        if self.path is not None:
            _search_first(self.path.parent)
            self.modules[""] = Module([self.path], set(_imports(self.path, "")), digest_of([("", self.path)]))
        waiting, seen = set(self.modules[""].imports) if self.path else {place}, set[str]()
        while waiting:
            seen.add(name := waiting.pop())
            if module := _module(name, {*packages, self.name.partition(".")[0]}):
                self.modules[name] = module
                waiting |= module.imports - seen
        self.digest = _hash([self.name, sorted((name, module.digest) for name, module in self.modules.items())])

    def load(self) -> ModuleType:
        """Import it, after forgetting whatever this process has imported of an earlier version."""
        if self.path is not None:
            _search_first(self.path.parent)
        for name in self._outdated():
            parent, _, child = name.rpartition(".")
            if parent in sys.modules and isinstance(vars(sys.modules[parent]).get(child), ModuleType):
                delattr(sys.modules[parent], child)
            sys.modules.pop(name, None)
        for module in self.modules.values():
            _drop_stale_bytecode(module)
        loaded = importlib.import_module(self.name) if self.path is None else self._run_file(self.path)
        _imported.update({name: (sys.modules[name], one) for name, one in self.modules.items() if name in sys.modules})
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

    def _outdated(self) -> set[str]:
        """The imported modules that differ from their files, and those that import any of them."""
        ours = {name: then for name, (module, then) in _imported.items() if sys.modules.get(name) is module}
        changed = {name for name, now in self.modules.items() if name in ours and ours[name].digest != now.digest}
        # Someone else may have imported the rest, at any time since the process began, and from another folder.
        began, others = psutil.Process().create_time(), (self.modules.keys() & sys.modules.keys()) - ours.keys()
        recent = {name for name, now in self.modules.items() if any(f.stat().st_ctime >= began for f in now.files)}
        changed |= others & _with_importers(recent, self.modules)
        changed |= {name for name in others if not _is_from(sys.modules[name], self.modules[name])}
        return _with_importers(changed, ours | self.modules)


def _module(name: str, packages: Collection[str]) -> Module | None:
    """None for what is no module, and for a library."""
    top, parent = name.partition(".")[0], name.rpartition(".")[0]
    if top in sys.stdlib_module_names or top in (*KNOWN_BY_VERSION, CORE.name, "__main__") or not (spec := _find(name)):
        return None
    source, folders = [Path(spec.origin)] if spec.has_location and spec.origin else [], _folders(spec)
    if top not in packages and any({"site-packages", "dist-packages"} & set(path.parts) for path in source or folders):
        return None
    imports = {parent} - {""}
    if source and source[0].suffix == ".py":
        imports.update(_imports(source[0], name if folders else parent))
        if COMPUTED_IMPORT.search(source[0].read_bytes()):  # it could import any part of its package
            imports.update(_every_module(top))
    files = [*source, *(toml for folder in folders for toml in folder.glob("*.toml"))]
    return Module(files, imports, digest_of((file.name, file) for file in files))


def _with_importers(names: set[str], modules: Mapping[str, Module]) -> set[str]:
    while more := {name for name, module in modules.items() if name not in names and module.imports & names}:
        names = names | more
    return names


def _is_from(imported: ModuleType, module: Module) -> bool:
    file = getattr(imported, "__file__", None)
    return file is None or Path(file).resolve() in map(Path.resolve, module.files)


def _hash(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()


@lru_cache(4096)
def _parsed(source: bytes) -> tuple[bytes, list[ast.Import | ast.ImportFrom]]:
    """A digest of the syntax tree without its docstrings, and the import statements at any depth."""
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
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    return hashlib.sha256(ast.dump(tree).encode()).digest(), imports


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


def _drop_stale_bytecode(module: Module) -> None:
    """Python checks bytecode by its source's size and the second of its last edit, and so can miss a quick one."""
    for file in module.files[:1]:
        with suppress(OSError):
            if (cached := Path(cache_from_source(str(file)))).stat().st_mtime <= file.stat().st_mtime:
                cached.unlink()
