"""A stand-in for Prefect Cloud. Its refusals have the status and words that Prefect's client looks for."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from uuid import uuid4

import pytest

NO_POOLS = {"/api/work_pools/": "Your plan does not support hybrid or push work pools."}
FULL = {"/api/deployments/": "You have reached the maximum number of deployments for your workspace."}


@pytest.fixture
def refusals():
    import nightforge.flows  # noqa: F401, I001  (turns Prefect's analytics off first)
    from prefect.settings import temporary_settings

    refused = {}

    class Cloud(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(200 if self.path == "/api/health" else 404, True)

        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if self.path in refused:
                self.reply(403, {"detail": refused[self.path]})
            else:
                made = sent | {"id": str(uuid4()), "default_queue_id": str(uuid4())}
                self.reply(200, [] if self.path.endswith("filter") else made)

        def reply(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Cloud) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/api"
        with temporary_settings({"api.url": url, "client.server_version_check_enabled": False}):
            yield refused
        server.shutdown()


@pytest.mark.parametrize(
    ("command", "plan", "why"),
    [
        ("up --dashboard-port 0", NO_POOLS, "no process work pools"),
        ("schedule add", NO_POOLS, "no process work pools"),
        ("schedule add", FULL, "no more deployments"),
    ],
)
def test_a_plan_that_cannot_hold_a_schedule_is_explained(project, refusals, command, plan, why):
    refusals.update(plan)
    done = project.cli(*command.split())
    assert done.code == 2 and why in done.err and "unset PREFECT_API_URL" in done.err
