"""Every public class says what it is, under a name that no other has."""

import ast
import tomllib
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"].values()
CLASSES = [
    (path.relative_to(ROOT), node)
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text("utf-8")))
    if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
]


def test_every_public_class_has_a_docstring():
    assert CLASSES and not [f"{path}: {node.name}" for path, node in CLASSES if not ast.get_docstring(node)]


def test_no_two_public_classes_share_a_name():
    uses = Counter(node.name for _, node in CLASSES)
    assert not [f"{path}: {node.name}" for path, node in CLASSES if uses[node.name] > 1]
