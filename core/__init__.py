from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nightforge.optimizer.api import optimize
    from nightforge.services.memory.api import Memory
    from nightforge.services.serving.api import load

__all__ = ["Memory", "load", "optimize"]
_HOMES = {
    "Memory": "nightforge.services.memory.api",
    "load": "nightforge.services.serving.api",
    "optimize": "nightforge.optimizer.api",
}


def __getattr__(name: str) -> Any:
    """Loaded on first use, since every command imports this package."""
    if name == "dspy":
        return import_module("nightforge.dspy")
    if name not in _HOMES:
        raise AttributeError(f"module 'nightforge' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
