"""How alike texts are: by meaning where there is an embedder, and else by their words."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from nightforge.text import words

Vectors = NDArray[np.float32]
STEM = 5
_FILLER = frozenset(
    str.split(
        "a all always an and any are as at be by can do does each every for from has have how i if in is it its make "
        "me must my of on or please say says should so sure that the their them then they this to was we what when "
        "with you your"
    )
)


class Embedder(Protocol):
    """A model that turns texts into vectors."""

    @property
    def name(self) -> str: ...

    def __call__(self, texts: Sequence[str]) -> Vectors:
        """One vector of length 1 for each text."""


def stems(text: str) -> frozenset[str]:
    """The beginnings of the words that carry meaning."""
    return frozenset(word.removesuffix("s")[:STEM] for word in words(text) if word not in _FILLER)


def likeness(these: Sequence[str], those: Sequence[str], embedder: Embedder | None) -> Vectors:
    """The cosine of each of these with each of those."""
    if embedder:
        return np.asarray(embedder(these) @ embedder(those).T)
    others = list(map(stems, those))
    rows = [[len(one & other) / (len(one) * len(other) or 1) ** 0.5 for other in others] for one in map(stems, these)]
    return np.array(rows, dtype=np.float32)


def clusters(texts: Sequence[str], embedder: Embedder | None) -> list[list[int]]:
    """Groups of alike texts, by position: the largest group first, and in each the most typical text first."""
    alike = likeness(texts, texts, embedder)
    near = (alike >= (0.5 if embedder else 0.3)) | np.eye(len(texts), dtype=bool)
    left, groups = np.ones(len(texts), dtype=bool), []
    counts = near.sum(axis=1)
    while left.any():
        centre = int(np.where(left, counts, -1).argmax())
        members = np.flatnonzero(near[centre] & left)
        left[members] = False
        counts -= near[:, members].sum(axis=1)
        groups.append(sorted(members.tolist(), key=lambda member: -alike[centre, member]))
    return groups
