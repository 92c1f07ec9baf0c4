"""The CPU time and peak memory of reading a large trace export. The traces are generated.

python benchmarks/traces.py [TRACES]
"""

import json
import random
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

WORDS = str.split("parcel order late refund address driver box label invoice return damaged missing week store price")
SYSTEM = " ".join(
    f"Rule {n}: answer any question on a {word} briefly and politely." for n, word in enumerate(WORDS * 2)
)


def chats(traces: int) -> Iterator[tuple[str, list[dict[str, str]], str, int]]:
    """Each trace's id, messages, answer and thumb."""
    draw = random.Random(0)
    for number in range(traces):
        asked, answer = (" ".join(draw.choices(WORDS, k=length)) for length in (30, 80))
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": asked}]
        yield f"{number:032x}", messages, answer, int(draw.random() > 0.1)


def otlp(trace: str, messages: list[dict[str, str]], answer: str, thumb: int) -> list[Any]:
    """A root span and a model call, which has the feedback."""

    def pairs(values: dict[str, Any]) -> list[Any]:
        return [{"key": key, "value": {"stringValue": str(value)}} for key, value in values.items()]

    def parts(said: list[dict[str, str]]) -> str:
        return json.dumps(
            [{"role": one["role"], "parts": [{"type": "text", "content": one["content"]}]} for one in said]
        )

    call = {f"gen_ai.usage.counter_{n}": n for n in range(8)} | {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": parts(messages),
        "gen_ai.output.messages": parts([{"role": "assistant", "content": answer}]),
    }
    result = pairs({"gen_ai.evaluation.name": "thumbs", "gen_ai.evaluation.score.value": thumb})
    events = [{"name": "gen_ai.evaluation.result", "attributes": result}]
    spans = [
        {"traceId": trace, "spanId": f"r{trace[-15:]}", "attributes": pairs({"http.route": "/chat"})},
        {"traceId": trace, "spanId": f"c{trace[-15:]}", "attributes": pairs(call), "events": events},
    ]
    return [{"scopeSpans": [{"spans": spans}]}]


def langfuse(trace: str, messages: list[dict[str, str]], answer: str, thumb: int) -> list[Any]:
    row = {"traceId": trace, "endTime": "2026-01-01T00:00:00Z", "output": answer}
    return [
        row | {"id": f"r{trace}", "type": "SPAN", "input": messages[-1]["content"]},
        row | {"id": f"c{trace}", "type": "GENERATION", "input": json.dumps(messages)},
        {"traceId": trace, "name": "user-feedback", "value": thumb},
    ]


def chat_log(trace: str, messages: list[dict[str, str]], answer: str, thumb: int) -> list[Any]:
    return [{"id": trace, "messages": [*messages, {"role": "assistant", "content": answer}], "thumbs": thumb}]


def measure(path: Path) -> None:
    from nightforge.importers.traces.export import read_export

    start = time.monotonic()
    export, used = read_export([path]), resource.getrusage(resource.RUSAGE_SELF)
    assert export.system == SYSTEM and export.bad + export.good == export.traces
    peak = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(
        f"{path.stem}: {export.traces:,} traces in {path.stat().st_size / 1e6:.0f} MB, "
        f"{used.ru_utime + used.ru_stime:.1f} s of CPU, {time.monotonic() - start:.1f} s in all, peak {peak:.0f} MB"
    )


def main(traces: int) -> None:
    """Each export is one JSON document, the hardest form, and is read in a process of its own."""
    for write, container in ((otlp, "resourceSpans"), (langfuse, "data"), (chat_log, "conversations")):
        with TemporaryDirectory() as folder:
            with (path := Path(folder, f"{write.__name__}.json")).open("w") as file:
                records = (json.dumps(record) for chat in chats(traces) for record in write(*chat))
                file.write(f'{{"{container}": [{next(records)}')
                file.writelines(f",{record}" for record in records)
                file.write("]}")
            subprocess.run([sys.executable, __file__, path], check=True)


if __name__ == "__main__":
    argument = sys.argv[1] if sys.argv[1:] else "100000"
    main(int(argument)) if argument.isdecimal() else measure(Path(argument))
