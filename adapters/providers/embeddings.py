"""Sentence embeddings from a local model (extra `local`)."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from nightforge.errors import BadInput
from nightforge.similarity import Vectors

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
VARIABLE = "NIGHTFORGE_EMBEDDING_MODEL"
INSTALL = 'In a clone of Nightforge, run: pip install ".[local]"'
LONGEST_TEXT = 20_000
"""More than any such model reads, so that a huge output is not tokenised for nothing."""
_lock = threading.Lock()


@dataclass(frozen=True)
class Embeddings:
    """Loads its model when it is first called."""

    name: str

    def __call__(self, texts: Sequence[str]) -> Vectors:
        cut = tuple(text[:LONGEST_TEXT].encode(errors="replace").decode() for text in texts)
        return (_remembered if len(cut) <= 64 else _encode)(self.name, cut)


def embedder_for(named: str | None, folder: Path) -> Embeddings | None:
    """The model of an agent's memory. None means full text only: it was asked for, or the extra is missing."""
    name = named or os.environ.get(VARIABLE)
    if (name or "").lower() == "none" or not (name or find_spec("sentence_transformers")):
        return None
    require_embeddings("embedding_model")
    return Embeddings(str((folder / name).resolve()) if name and (folder / name).is_dir() else name or DEFAULT_MODEL)


def require_embeddings(setting: str) -> None:
    if not find_spec("sentence_transformers"):
        raise BadInput(f"`{setting}` needs the extra `local`. {INSTALL}")


def similarity(model: str, one: str, other: str) -> float:
    """The cosine of two texts' embeddings."""
    first, second = Embeddings(model)([one, other])
    return float(first @ second)


def _encode(model: str, texts: tuple[str, ...]) -> Vectors:
    with _lock:
        vectors = _load(model).encode(list(texts), batch_size=64, normalize_embeddings=True, show_progress_bar=False)
    return np.asarray(vectors, dtype=np.float32)


_remembered = lru_cache(1024)(_encode)


@cache
def _load(model: str) -> Any:
    """A model that is on disk is used without asking the hub about it."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from sentence_transformers import SentenceTransformer
    from transformers import logging

    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    with suppress(OSError, ValueError):
        return SentenceTransformer(model, local_files_only=True)
    try:
        return SentenceTransformer(model)
    except (OSError, ValueError) as error:
        raise BadInput(f"Cannot load the embedding model {model}: {error}. Check embedding_model.") from None
