"""Follows links: from the request and its best hits, by an entity that they mention, to other texts that mention it.

No graph is stored. The full-text index already says where each entity stands, and the caller searches it, so a link
reaches only what the caller's own search could.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Protocol

from nightforge.services.linking.entities import Reading

SOURCES, MOST_ENTITIES, MOST_CANDIDATES = 2, 24, 40
"""Hits whose links are followed, and for each the entities that are looked up and the texts that are weighed."""
NEW_TERMS, MEANING = 6.0, 3.0
"""How much it counts that a text has what its source lacks of the request, and that it is near the request."""


class Found(Protocol):
    """A text that a search found."""

    @property
    def id(self) -> str: ...

    @property
    def text(self) -> str: ...

    @property
    def similarity(self) -> float | None: ...


def follow_links[T: Found](
    query: str, hits: Sequence[T], k: int, mentioning: Callable[[Sequence[str], int], Sequence[T]]
) -> list[T]:
    """At most `k` texts: the better half of `hits`, then those with the strongest links, then the other hits.

    `mentioning` finds up to so many texts that have all the words of one of these entities.
    """
    if k < 2 or not hits:
        return list(hits[:k])
    read, kept = cache(Reading), hits[: k - k // 2]
    request = read(query)
    sources = [(request, None, 1.0), *((read(hit.text), hit.id, 1 / n) for n, hit in enumerate(kept[:SOURCES], 1))]
    links: list[tuple[float, T]] = []
    for source, source_id, weight in sources:
        if entities := _worth_following(source, request):
            others = [(hit, read(hit.text)) for hit in mentioning([*entities], MOST_CANDIDATES) if hit.id != source_id]
            lacking = request.terms if source is request else request.terms - source.terms
            links += ((weight * strength, hit) for strength, hit in _links(entities, others, lacking))
    linked = (hit for _, hit in sorted(links, key=lambda link: (-link[0], link[1].id)))
    return list({hit.id: hit for hit in (*kept, *linked, *hits)}.values())[:k]


def _worth_following(source: Reading, request: Reading) -> dict[str, float]:
    """Entities with their weights. Those whose relation is the one that the request asks about come first."""
    weights = dict.fromkeys(source.subjects, 1.0)
    for entities, terms in source.relations():
        asked = 0 if source is request else len(terms & request.terms) / max(1, len(request.terms))
        for entity in entities:
            weights[entity] = max(weights.get(entity, 0), 1 + asked)
    return dict(sorted(weights.items(), key=lambda item: -item[1])[:MOST_ENTITIES])


def _links[T: Found](
    entities: dict[str, float], others: Sequence[tuple[T, Reading]], lacking: set[str]
) -> Iterator[tuple[float, T]]:
    """The texts that mention an entity share its weight. A text about it shares only with others about it."""
    for entity, weight in entities.items():
        holders = [(hit, reading) for hit, reading in others if reading.mentions(entity)]
        about = sum(entity in reading.subjects for _, reading in holders)
        for hit, reading in holders:
            share = weight / (about if entity in reading.subjects else len(holders))
            supplied = len(lacking & reading.terms) / max(1, len(lacking))
            yield share * (1 + NEW_TERMS * supplied) * math.exp(MEANING * (hit.similarity or 0)), hit
