"""Importing the owner's Python files, so that each folder's `import helpers` finds its own.

A fleet runs many agents in one process, and `sys.modules` has one entry for a name. So a folder is imported as a
private package, and the import statements of its modules look in that package first.
"""

import ast
import builtins
import site
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from nightforge.files import digest

_PREFIX = "_nightforge_user_"


def import_user_module(name: str, folders: Sequence[Path], root: Path | None = None) -> ModuleType:
    """The module `a.b` or the file `a/b.py`, from the first of these folders that has it, else from the project's root.

    What the root holds is imported under its usual name, and so is shared with the program that calls Nightforge.
    """
    sys.dont_write_bytecode = True  # a __pycache__ would leave the user's tree unclean
    sys.path += [str(place) for place in (*folders, root) if place and str(place) not in sys.path]
    if not name.endswith(".py"):
        package = _package(tuple(folders))
        return import_module(f"{package}.{name}" if _is_own(package, name.partition(".")[0]) else name)
    if not (path := find_module_file(name, [place for place in (*folders, root) if place])):
        raise FileNotFoundError(f"there is no file {name}")
    return _file(path, path.stat().st_mtime_ns, tuple(dict.fromkeys((*folders, path.parent))))


def find_module_file(name: str, places: Sequence[Path]) -> Path | None:
    """The file of the module `a.b`, or the file `a/b.py`, in the first of these folders that has it."""
    stem = name.replace(".", "/")
    files = [name] if name.endswith(".py") else [f"{stem}.py", f"{stem}/__init__.py", f"src/{stem}.py"]
    return next(((place / file).resolve() for place in places for file in files if (place / file).is_file()), None)


def import_root(file: Path) -> Path:
    """The folder that has to be on Python's path for a file: the first above it that is no package."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").exists())


def parameters_of(file: Path, function: str) -> set[str]:
    """The names that a function of this file takes, with `**` if it takes any, found without running it."""
    with suppress(SyntaxError):
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == function:
                return {one.arg for one in (*node.args.args, *node.args.kwonlyargs)} | (
                    {"**"} if node.args.kwarg else set()
                )
    return set()


@cache
def _file(path: Path, modified: int, folders: tuple[Path, ...]) -> ModuleType:
    name = f"{_package(folders)}.{path.stem if path.parent == folders[0] else digest(str(path))}"
    if getattr(known := sys.modules.get(name), "__modified__", None) == modified:
        assert known
        return known
    loader = _Loader(name, str(path))
    spec = spec_from_file_location(name, path, loader=loader)  # type: ignore[arg-type, unused-ignore]
    assert spec
    module = sys.modules[name] = module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


@cache
def _package(folders: tuple[Path, ...]) -> str:
    spec = ModuleSpec(_PREFIX + digest(*map(str, folders))[:12], None, is_package=True)
    spec.submodule_search_locations = list(map(str, folders))
    sys.modules[spec.name] = module_from_spec(spec)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    return spec.name


@cache
def _is_own(package: str, name: str) -> bool:
    """Whether a top-level name means a module of the package's folders. An installed library wins."""
    if name in sys.stdlib_module_names or PathFinder.find_spec(name, site.getsitepackages()):
        return False
    places = [Path(folder, name) for folder in sys.modules[package].__path__]
    return any(place.with_suffix(".py").is_file() or any(place.rglob("*.py")) for place in places)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(_PREFIX) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        package = self.name.partition(".")[0]

        def import_(
            name: str,
            globals: Mapping[str, Any] | None = None,
            locals: Mapping[str, Any] | None = None,
            fromlist: Sequence[str] | None = (),
            level: int = 0,
        ) -> ModuleType:
            top = name.partition(".")[0]
            if level or not _is_own(package, top):
                return builtins.__import__(name, globals, locals, fromlist, level)
            found = builtins.__import__(f"{package}.{name}", globals, locals, fromlist)
            return found if fromlist else sys.modules[f"{package}.{top}"]

        vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_}
        vars(module)["__modified__"] = Path(self.path).stat().st_mtime_ns
        super().exec_module(module)
