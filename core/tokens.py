"""Counting tokens. Budgets use the counts; bills never do."""

import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path

from nightforge.errors import BadInput

VARIABLE = "NIGHTFORGE_VOCABULARY"
DOWNLOAD_SECONDS, BYTES_PER_TOKEN = 10.0, 3
PIECE = 10_000
"""Characters encoded at once: tiktoken's time grows with the square of a word's length."""


def count_tokens(text: str) -> int:
    return _counter(os.environ.get(VARIABLE, ""))(text)


def fits(text: str, budget: int) -> bool:
    """No token is shorter than a byte, so a short text needs no vocabulary."""
    return len(text.encode(errors="replace")) <= budget or count_tokens(text) <= budget


@cache
def _counter(named: str) -> Callable[[str], int]:
    encode = None if named == "none" else _from_file(Path(named)) if named else _usual()
    if not encode:
        return lambda text: -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)
    return lambda text: sum(len(encode(text[at : at + PIECE])) for at in range(0, len(text), PIECE))


def _usual() -> Callable[[str], list[int]] | None:
    """tiktoken downloads it once, with no time-out of its own."""
    import tiktoken

    found: list[tiktoken.Encoding] = []

    def load() -> None:
        try:
            found.append(tiktoken.get_encoding("o200k_base"))
        except OSError, ValueError:
            return

    loading = threading.Thread(target=load, daemon=True)
    loading.start()
    loading.join(DOWNLOAD_SECONDS)
    return found[0].encode_ordinary if found else None


def _from_file(path: Path) -> Callable[[str], list[int]]:
    from tiktoken import Encoding
    from tiktoken.load import load_tiktoken_bpe
    from tiktoken_ext.openai_public import r50k_pat_str

    try:
        ranks = load_tiktoken_bpe(str(path.resolve()))
    except (OSError, ValueError) as error:
        raise BadInput(f"{VARIABLE} must be a .tiktoken file or `none`: {error}") from None
    return Encoding(path.stem, pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={}).encode_ordinary
