"""An OpenAI-compatible server on loopback, whose replies are written by whoever runs answer.py on its folder."""

import argparse
import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from answer import DONE, POLL_SECONDS, answer_file, request_file, write_whole

CHARACTERS_PER_TOKEN = 4


class Relay(ThreadingHTTPServer):
    """Writes each request to a numbered file, and waits for the answer file beside it."""

    def __init__(self, folder: Path, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self._folder, self._lock = folder, threading.Lock()
        self._numbers: dict[str, int] = {}

    def ask(self, text: str) -> str:
        """A request that is sent again after a time-out waits for the same answer."""
        with self._lock:
            if text not in self._numbers or answer_file(self._folder, self._numbers[text]).exists():
                self._numbers[text] = len(list(self._folder.glob("*.request"))) + 1
                write_whole(request_file(self._folder, self._numbers[text]), text)
            answer = answer_file(self._folder, self._numbers[text])
        while not answer.exists():
            time.sleep(POLL_SECONDS)
        return answer.read_text(encoding="utf-8")


class _Handler(BaseHTTPRequestHandler):
    server: Relay

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.path.endswith("/chat/completions") or body.get("stream"):
            self.send_error(404, "The relay serves only chat completions, without streaming")
            return
        text = readable(body)
        reply = json.dumps(_completion(body["model"], text, self.server.ask(text))).encode()
        with suppress(ConnectionError):  # The client may have timed out.
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)


def readable(body: dict[str, Any]) -> str:
    """A chat request's messages, and its response schema if it has one."""
    blocks = []
    for message in body["messages"]:
        content = message["content"]
        text = content if isinstance(content, str) else "\n".join(part["text"] for part in content)
        blocks.append(f"--- {message['role']} ---\n{text}")
    if wanted := body.get("response_format"):
        schema = wanted.get("json_schema", {}).get("schema", {"type": "object"})
        blocks.append(f"--- reply with only JSON that follows this schema ---\n{json.dumps(schema)}")
    return "\n\n".join(blocks)


def _completion(model: str, request: str, answer: str) -> dict[str, Any]:
    read, written = (-(-len(text) // CHARACTERS_PER_TOKEN) for text in (request, answer))
    return {
        "id": "relayed",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": answer}}],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


@contextmanager
def serving(folder: Path, port: int = 0) -> Iterator[str]:
    """Yields the relay's address. At the end, tells whoever answers that no more requests will come."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / DONE).unlink(missing_ok=True)
    with Relay(folder, port) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{relay.server_port}/v1"
        finally:
            (folder / DONE).touch()
            relay.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--port", type=int, default=0, help="default: a free one")
    options = parser.parse_args()
    with serving(options.folder, options.port) as address, suppress(KeyboardInterrupt):
        print(address, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
