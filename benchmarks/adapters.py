"""What each installed adapter adds to `nightforge eval`, beside the plain `openai-sdk`.

python benchmarks/adapters.py [FRAMEWORK ...]

Calls take no time, so all that is measured is overhead. The frameworks are real and call the arena's server; CrewAI
runs if CREWAI_PYTHON names its interpreter. The other agents are stand-ins that answer at once, so that a coding CLI's
own start is not counted. CPU time includes child processes.
"""

import os
import re
import resource
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

from bench import NIGHTFORGE, Scratch, Shape, scratch
from server import REPLIES

SIZES, FLOOR, MODEL = (5, 500), "openai-sdk", "gpt-5.4-mini"
ANSWER = '{"output": "Done", "cost_usd": 0.001}'
PAGE = (Path(__file__).parents[1] / "docs/frameworks.md").read_text()
FILES = {
    **dict(re.findall(r"^```py\n# (graph\.py)\n(.*?)^```", PAGE, re.M | re.S)),
    "agent.py": f"def answer(prompt, system):\n    return {ANSWER}\n",
    "agent.sh": f"echo '{ANSWER}'\n",
    "acp.sh": r"""
        reply() { id=${line#*\"id\":}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%[,\}]*},\"result\":$1}"; }
        for result in '{"protocolVersion":1}' '{"sessionId":"s"}' '{"stopReason":"end_turn"}'; do
            read -r line; reply "$result"
        done
        read -r line
    """,
    "claude": """#!/bin/sh\necho '{"type": "result", "is_error": false, "result": "Ok", "total_cost_usd": 0.001}'\n""",
}


class Answering(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-length", str(len(ANSWER)))
        self.end_headers()
        self.wfile.write(ANSWER.encode())

    def log_message(self, *_: object) -> None:
        pass


def installed(models: str, endpoint: str) -> dict[str, str]:
    """Each framework's keys."""
    crew = os.environ.get("CREWAI_PYTHON")
    rows = [
        (FLOOR, True, ""),
        ("anthropic-sdk", True, ""),
        ("azure-openai", True, f"azure_endpoint: {models}\napi_key_env: OPENAI_API_KEY"),
        ("http", True, f"http_endpoint: {endpoint}"),
        ("subprocess", True, "subprocess_command: sh agent.sh"),
        ("python", True, "python_function: agent.py:answer"),
        ("langchain", find_spec("langchain_openai"), ""),
        ("langgraph", find_spec("langgraph") and find_spec("langchain_openai"), "langgraph_module: graph"),
        ("autogen", find_spec("autogen_agentchat"), ""),
        ("crewai", crew, f"crewai_python: {crew}"),
        ("claude-code", True, ""),
        ("acp", find_spec("acp"), "acp_command: sh acp.sh\ncost_per_run: 0.001"),
    ]
    return {name: keys for name, there, keys in rows if there}


def measure(project: Scratch, cases: int) -> tuple[float, float]:
    """Seconds of wall time and of CPU."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    timed = project.time(*NIGHTFORGE, "eval", "--json", "--no-cache")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert timed.json["calls"] == cases, timed.json["calls"]
    return timed.seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    REPLIES[f"/openai/deployments/{MODEL}/chat/completions"] = REPLIES["/v1/chat/completions"]
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), Answering)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for cases in SIZES:
        with scratch(Shape(cases=cases, held_out=0)) as project:
            spec = project.root / "agents/a0/AGENT.md"
            for name, text in FILES.items():
                (spec.parent / name).write_text(text)
            (spec.parent / "claude").chmod(0o755)
            project.env = {**project.env, "PATH": f"{spec.parent}{os.pathsep}{os.environ['PATH']}"}
            body, floor = spec.read_text().split("---\n", 2)[2], None
            for name, keys in installed(project.arena.url, f"http://127.0.0.1:{server.server_port}").items():
                if name != FLOOR and sys.argv[1:] and name not in sys.argv:
                    continue
                model = "claude-sonnet-4-6" if name in ("anthropic-sdk", "claude-code") else MODEL
                spec.write_text(f"---\nagent_id: a0\nframework: {name}\nmodel: {model}\n{keys}\n---\n{body}")
                if cases == SIZES[0]:
                    measure(project, cases)  # fills the caches of files and bytecode
                wall, cpu = measure(project, cases)
                floor = floor or (wall, cpu)
                print(
                    f"{cases:>3} cases, {name:<13} {wall:5.1f} s ({wall / floor[0]:.2f}x), "
                    f"CPU {cpu:5.1f} s ({cpu / floor[1]:.2f}x)",
                    flush=True,
                )


if __name__ == "__main__":
    main()
