"""One LanceDB table, searched by vector and full text together. Without an embedder it has full text alone."""

import os
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from nightforge.errors import Unfinished
from nightforge.files import shown
from nightforge.similarity import Embedder, Vectors

os.environ.setdefault("LANCE_LOG", "error")
os.environ.setdefault("LANCEDB_LOG", "error")
import lancedb
import numpy as np
import pyarrow as pa
from lancedb.expr import col
from lancedb.index import FTS, IvfSq
from lancedb.query import BooleanQuery, FullTextOperator, MatchQuery, Occur

warnings.filterwarnings("ignore", r"optimize\(cleanup_older_than=0\)")  # readers of a table that changes hold its lock
TABLE = "rows"
LONGEST_QUERY = 2000
DEPTH = 20
"""Hits that each kind of search puts forward, at the least."""
PROBES = 20
"""Partitions of the vector index that are searched. Left to itself, LanceDB searches them all."""
MOST_FRAGMENTS, MOST_UNINDEXED, VECTOR_INDEX_FROM = 16, 200, 10_000
_COLUMNS = ["id", "text", "body"]
_UNSPACED = "([\u3040-\u9fff])"


@dataclass(frozen=True)
class IndexEntry:
    """One row of a search index."""

    id: str
    text: str
    """What is searched."""
    body: str
    """What a hit brings with it."""


@dataclass(frozen=True)
class Hit(IndexEntry):
    """A row that a search found, with its cosine to the query if there are vectors."""

    similarity: float | None


class Index:
    """A search index in one folder. The caller keeps writes apart, and reopens it after another process's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with self._explained():
            self._database = lancedb.connect(folder)
            self._table: Any = self._database.open_table(TABLE) if (folder / f"{TABLE}.lance").exists() else None

    def __len__(self) -> int:
        return int(self._table.count_rows()) if self._table is not None else 0

    def add(self, entries: Sequence[IndexEntry], embedder: Embedder | None) -> None:
        if not entries:
            return
        stored = [replace(entry, text=_parted(entry.text)) for entry in entries]
        columns = {name: pa.array([getattr(entry, name) for entry in stored], pa.string()) for name in _COLUMNS}
        if embedder:
            vectors = embedder([entry.text for entry in entries])
            columns["vector"] = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        self._append(pa.table(columns))

    def take_from(self, other: Index, ids: Collection[str]) -> set[str]:
        """Copy rows with their vectors. Returns the ids that the other index had."""
        if other._table is None:
            return set()
        with other._explained():
            rows = other._table.to_arrow()
        rows = rows.filter(pa.array([id_ in ids for id_ in rows["id"].to_pylist()]))
        if len(rows):
            self._append(rows)
        return set(rows["id"].to_pylist())

    def remove(self, ids: Sequence[str]) -> int:
        """Returns how many rows went."""
        before = len(self)
        if ids and before:
            with self._explained():
                self._table.delete(col("id").isin(list(ids)))
        return before - len(self)

    def erase(self, ids: Sequence[str]) -> None:
        """Removing only marks a row. This rewrites the files that held its text."""
        if not self.remove(ids):
            return
        with self._explained():
            for index in self._table.list_indices():
                if index.columns == ["text"]:
                    self._table.drop_index(index.name)
            rewritten = {"materialize_deletions_threshold": 0.0}
            self._table.optimize(cleanup_older_than=timedelta(0), delete_unverified=True, compaction_options=rewritten)

    def tidy(self) -> None:
        """Index what was added. Many small writes would make each search twenty times slower."""
        if not len(self):
            return
        with self._explained():
            table, indexes = self._table, {index.columns[0]: index.name for index in self._table.list_indices()}
            if table.stats()["fragment_stats"]["num_small_fragments"] > MOST_FRAGMENTS or any(
                table.index_stats(name).num_unindexed_rows > MOST_UNINDEXED for name in indexes.values()
            ):
                table.optimize(cleanup_older_than=timedelta(0))
            if "text" not in indexes:
                table.create_index("text", config=FTS(remove_stop_words=False))
            if "vector" in table.schema.names and "vector" not in indexes and len(self) >= VECTOR_INDEX_FROM:
                table.create_index("vector", config=IvfSq(distance_type="dot", target_partition_size=512))

    def search(self, query: str, vector: Vectors | None, k: int, threshold: float | None = None) -> list[Hit]:
        """The best hits first. The two rankings are fused by reciprocal rank; `threshold` is on the cosine."""
        if not k or not len(self):
            return []
        query = query[:LONGEST_QUERY].encode(errors="replace").decode()
        words = MatchQuery(_parted(query), "text")  # type: ignore[call-arg]
        with self._explained():
            if vector is None:
                return _hits(self._table.search(words).limit(k).to_arrow(), None, None)
            search = self._table.search(query_type="hybrid").vector(vector).text(words).distance_type("dot")
            rows = search.nprobes(PROBES).limit(max(DEPTH, 2 * k)).to_arrow()
        return _hits(rows, vector, threshold)[:k]

    def mentioning(
        self, names: Sequence[str], k: int, vector: Vectors | None, threshold: float | None = None
    ) -> list[Hit]:
        """The rows that have all the words of one of the names, rare names first. `vector` only gives the cosines."""
        if not len(self):
            return []
        each = (MatchQuery(_parted(name), "text", operator=FullTextOperator.AND) for name in names)  # type: ignore[call-arg]
        with self._explained():
            rows = self._table.search(BooleanQuery([(Occur.SHOULD, one) for one in each])).limit(k).to_arrow()
        return _hits(rows, vector, threshold)

    def _append(self, rows: Any) -> None:
        with self._explained():
            if self._table is None:
                self._table = self._database.create_table(TABLE, rows)
            else:
                self._table.add(rows)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError) as error:
            raise Unfinished(
                f"The index in {shown(self.folder)} failed: {error}\nMake it anew: nightforge memory rebuild"
            ) from None


def _parted(text: str) -> str:
    """In scripts without spaces each character becomes a word, between separators that `_hit` takes out."""
    return re.sub(_UNSPACED, "\x1f\\1\x1f", text)


def _hits(rows: Any, vector: Vectors | None, threshold: float | None) -> list[Hit]:
    found = rows.select(_COLUMNS).to_pylist()
    if vector is None:
        return [_hit(row, None) for row in found]
    cosines = np.asarray(rows["vector"].combine_chunks().flatten()).reshape(len(rows), len(vector)) @ vector
    pairs = zip(found, cosines.tolist(), strict=True)
    return [_hit(row, round(c, 4)) for row, c in pairs if not threshold or c >= threshold]


def _hit(row: dict[str, str], similarity: float | None) -> Hit:
    return Hit(row["id"], re.sub(f"\x1f{_UNSPACED}\x1f", r"\1", row["text"]), row["body"], similarity)
