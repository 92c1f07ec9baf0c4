"""Sentence embeddings from a local model (extra `local`)."""

from __future__ import annotations

import os
import threading
from functools import cache
from importlib.util import find_spec
from typing import Any

from nightforge.errors import BadInput

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LONGEST_TEXT = 20_000
"""More than any such model reads, so that a huge output is not tokenised for nothing."""
_lock = threading.Lock()


def require_embeddings() -> None:
    if not find_spec("sentence_transformers"):
        raise BadInput('`similar` needs the extra `local`. In a clone of Nightforge, run: pip install ".[local]"')


def similarity(model: str, one: str, other: str) -> float:
    """The cosine of two texts' embeddings."""
    with _lock:
        first, second = _load(model).encode([one[:LONGEST_TEXT], other[:LONGEST_TEXT]], normalize_embeddings=True)
    return float(first @ second)


@cache
def _load(model: str) -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from sentence_transformers import SentenceTransformer

    try:
        return SentenceTransformer(model)
    except (OSError, ValueError) as error:
        raise BadInput(f"Cannot load the embedding model {model}: {error}. Check embedding_model.") from None
