"""Retrieval with `follow_links` beside hybrid search alone, with the real embedder and the default budget of tokens.

python benchmarks/linked_memory.py FILE QUESTIONS

FILE is hotpotqa.json, 2wikimultihopqa.json, musique.json or nq_rear.json as the HippoRAG repository has them, or
MultiHopRAG.json beside its corpus.json. The corpus is every document that comes with the first QUESTIONS questions,
each in a numbered file under its title as a heading.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mean, median

from nightforge import Memory
from nightforge.context import fit_passages
from nightforge.gate.intervals import gain_interval
from nightforge.spec.config import ContextTokens, RetrievalConfig

TWO, ONE = "two documents", "one document"


@dataclass(frozen=True)
class Question:
    kind: str
    text: str
    needed: list[str]
    """A question of two documents needs both. For one of one document, any will do."""
    others: list[str]


def document(title: str, text: str) -> str:
    return f"# {title}\n\n{text}"


def records(path: Path) -> Iterator[list[Question]]:
    """Each record's question, and for MuSiQue its first step too, as a question of one document."""
    articles = {}
    for record in json.loads(path.read_bytes()):
        if "evidence_list" in record:
            articles = articles or {
                a["title"]: a["body"] for a in json.loads(path.with_name("corpus.json").read_bytes())
            }
            marked = [(document(e["title"], articles[e["title"]]), True) for e in record["evidence_list"]]
        elif "context" in record:
            titles = {title for title, _ in record["supporting_facts"]}
            marked = [(document(t, " ".join(map(str.strip, lines))), t in titles) for t, lines in record["context"]]
        else:
            marked = [
                (document(p["title"], p.get("text") or p["paragraph_text"]), p["is_supporting"])
                for p in record.get("contexts") or record["paragraphs"]
            ]
        needed, others = (list(dict.fromkeys(text for text, mark in marked if mark == side)) for side in (True, False))
        text = record.get("question") or record["query"]
        if "contexts" in record:
            yield [Question(ONE, text, needed, others)]
        elif len(needed) == 2:
            steps = record.get("question_decomposition", [])[:1]
            first = [Question(ONE, step["question"], [marked[step["paragraph_support_idx"]][0]], []) for step in steps]
            yield [Question(TWO, text, needed, others), *first]


def main(path: Path, most: int, root: Path) -> None:
    questions = [question for record in islice(records(path), most) for question in record]
    texts = sorted({text for question in questions for text in (*question.needed, *question.others)})
    names = {text: f"{number}.md" for number, text in enumerate(texts)}
    subprocess.run(["git", "init", "-q", root], check=True)
    (references := root / "agents/reader/references").mkdir(parents=True)
    references.with_name("AGENT.md").write_text("---\nagent_id: reader\nframework: anthropic-sdk\n---\n")
    for text, name in names.items():
        (references / name).write_text(text, "utf-8")
    memory = Memory(references.parent)
    assert memory.recall.embedder, "install the extra `local`"
    print(f"{path.name}: {len(texts)} documents, {memory.rebuild()[1]} passages")
    for k in (2, 5):
        found: dict[tuple[str, bool], list[float]] = defaultdict(list)
        seconds, characters = defaultdict(list), defaultdict(list)
        for question in questions:
            memory.recall.embedder([question.text])  # it is remembered, so neither search is timed with it
            for linked in (False, True):
                config, start = RetrievalConfig(retrieval_k=k, follow_links=linked), time.process_time()
                passages = [passage for passage, _ in memory.recall.passages(config, question.text)]
                seconds[linked].append(time.process_time() - start)
                given = fit_passages(passages, ContextTokens().knowledge, question.text)
                characters[linked].append(sum(len(passage.text) for passage in given))
                has = (names[text] in {passage.source for passage in given} for text in question.needed)
                found[question.kind, linked].append(all(has) if question.kind == TWO else any(has))
        for kind in dict.fromkeys(question.kind for question in questions):
            off, on = found[kind, False], found[kind, True]
            low, high = gain_interval([(before, after, 1) for before, after in zip(off, on, strict=True)])
            print(
                f"  k={k}, {len(on)} questions of {kind}: {mean(off):.1%} -> {mean(on):.1%} ({low:+.1f} to {high:+.1f})"
            )
        slower, longer = median(seconds[True]) / median(seconds[False]), sum(characters[True]) / sum(characters[False])
        print(f"  k={k}: {slower:.1f} times the CPU time of a search, {longer:.2f} times the text")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), int(sys.argv[2]), Path(folder))
