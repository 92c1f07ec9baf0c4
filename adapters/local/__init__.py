"""Open chat models, run in this process. torch is imported on the first call, not before."""

from nightforge.adapters.local.model import LocalModel

__all__ = ["LocalModel"]
