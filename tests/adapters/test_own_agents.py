import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from loopback import rule
from workspace import SPEC, alive, cases, eventually, says

PYTHON = ("python agent.py", f"{sys.executable} agent.py")
PROGRAM = """
import json, os, pathlib, sys
task = json.load(sys.stdin)
mark = pathlib.Path("mark.txt")
seen = mark.exists() or os.path.exists("evals")
mark.write_text(task["prompt"])
print("a log line")
print(json.dumps({"output": task["spec"]["constraints"] + " shared" * seen, "cost_usd": 0.01}))
"""


@pytest.fixture
def service():
    class Service(BaseHTTPRequestHandler):
        requests, answer, healthy = [], {"output": "Reply", "tokens": {"input": 1000, "output": 100}}, 200

        def do_GET(self):
            self.send_response(self.healthy)
            self.end_headers()

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.requests.append((self.headers["authorization"], body))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(self.answer).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        Service.port = ("8080", str(server.server_port))
        yield Service
        server.shutdown()


def test_http_gets_the_spec_without_secrets_and_its_tokens_are_priced(project, documented, service, monkeypatch):
    documented(
        "http", [{"prompt": "Hi {{who}}", "vars": {"who": "you"}, "assertions": [says("Reply")]}], swap=service.port
    )
    assert "needs AGENT_TOKEN" in project.cli("eval").err
    monkeypatch.setenv("AGENT_TOKEN", "a-long-token")
    result = project.cli("eval", "--json").json
    ((header, body),) = service.requests
    assert (result["score"], result["cost_usd"], header) == (100, pytest.approx(0.0045), "Bearer a-long-token")
    assert (body["prompt"], body["context"], body["spec"]["system_prompt"]) == (
        "Hi you",
        {"who": "you"},
        "You answer questions.",
    )
    assert "AGENT_TOKEN" not in json.dumps(body)

    service.answer = {"output": "changed"}
    result = project.cli("eval", "--json").json
    assert (result["score"], result["cost_usd"]) == (0, None)
    service.answer = {"text": "Reply"}
    assert "output is missing" in project.cli("eval").err
    service.healthy = 503
    assert "not healthy" in project.cli("eval").err


def test_each_run_of_a_program_has_its_own_folder_without_the_evals(project, documented):
    check = {"type": "command", "value": "grep -q question mark.txt && grep -q polite"}
    documented("subprocess", cases(6, 0, [says("shared", negate=True), check]), {"agent.py": PROGRAM}, PYTHON)
    result = project.cli("eval", "--json").json
    assert (result["score"], result["cost_usd"], project.git("status", "--porcelain")) == (100, pytest.approx(0.06), "")


def test_an_estimated_cap_holds(project, documented):
    documented("subprocess", cases(30, 0), {"agent.py": PROGRAM}, PYTHON)
    done = project.cli("eval", "--json", "--budget", 0.085, "--concurrency", 64)
    assert done.code == 3 and 0.05 < done.json["cost_usd"] <= 0.085


def test_a_time_out_ends_the_programs_children_and_passes_nothing(project):
    pids = project.root / "pids"
    command = json.dumps(["sh", "-c", f"sleep 600 & echo $! >> {pids}; wait"])
    front = f"subprocess_command: {command}\nsubprocess_timeout_seconds: 0.5\n"
    spec = SPEC.format(name="bot", front=front, more="").replace("anthropic-sdk", "subprocess")
    project.write(cases(1, 0, [says("x", negate=True)]), spec=spec)
    done = project.cli("eval", "--json", "--patience", 0)
    assert (done.code, done.json["score"]) == (3, None)
    assert eventually(lambda: not any(map(alive, pids.read_text().split())))


def test_a_night_improves_a_python_function(project, documented, prefect):
    documented("python", cases(16, 4, [says("alpha"), says("beta")]))
    night = project.night(rule("Say alpha.")).json
    assert (night["commits"], night["held_out"]["after"], project.git("status", "--porcelain")) == (1, 50, "")


def test_an_unknown_cost_ends_a_night_that_has_no_call_cap(project, documented, prefect):
    documented("python", swap=("cost_per_run: 0\n", ""))
    done = project.night()
    assert done.code == 2 and "cost_per_run" in done.err and project.sql("SELECT count(*) FROM calls") == [(1,)]
    assert project.night(options=["--max-calls", 100]).json["cost_usd"] is None


@pytest.mark.parametrize(
    ("code", "exit_code", "message"),
    [
        ("async def answer(spec):\n    print('noise')\n    return {'output': 'Reply', 'tool_calls': ['a']}", 0, ""),
        ("def answer(system):\n    raise SystemExit(1)", 3, "SystemExit"),
        ("def answer(system):\n    __import__('time').sleep(5)", 3, "time-out"),
        ("def answer(system):\n    return None", 3, "output"),
        ("def answer(prompt):\n    return prompt", 2, "so that edits reach it"),
        ("import absent", 2, "cannot load agent.py:answer"),
    ],
)
def test_python_functions_good_and_bad(project, documented, code, exit_code, message):
    documented("python", cases(1, 0), {"agent.py": code})
    done = project.cli("eval", "--json", "--timeout", 1)
    assert done.code == exit_code and message in done.err and done.json


def test_an_adapter_from_an_entry_point(project, tmp_path_factory, monkeypatch):
    project.write(spec=SPEC.format(name="bot", front="", more="").replace("anthropic-sdk", "my-framework"))
    assert "framework must be one of" in project.cli("test").err
    site = tmp_path_factory.mktemp("site")
    (site / "mine-1.dist-info").mkdir()
    (site / "mine-1.dist-info/METADATA").write_text("Name: mine\n")
    (site / "mine-1.dist-info/entry_points.txt").write_text(
        "[nightforge.adapters]\nmy-framework = my_package:MyAdapter\n"
    )
    (site / "my_package.py").write_text(
        "from nightforge.adapters.base import Adapter\nfrom nightforge.agent import Output\n"
        "class MyAdapter(Adapter):\n    async def run(self, task):\n        return Output(task.prompt.upper())\n"
    )
    monkeypatch.syspath_prepend(site)
    assert project.cli("test", "--text", "hi").out == "HI\n"
