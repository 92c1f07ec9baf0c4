"""A stand-in for GitHub on loopback, and a runner that does a workflow's steps in a fresh clone."""

import json
import os
import re
import subprocess
import sys
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from ruamel.yaml import YAML

ROOT = Path(__file__).parents[1]
TOKEN, REPOSITORY = "ghs_0123456789standin", "owner/agents"
BOT = {"login": "github-actions[bot]", "type": "Bot"}


def git(folder, *args):
    identity = ["-c", "user.name=Owner", "-c", "user.email=owner@example.com"]
    done = subprocess.run(["git", *identity, *map(str, args)], cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stdout.strip()


def read_yaml(path):
    return YAML(typ="safe").load(path)


class Forge(ThreadingHTTPServer):
    """A bare repository behind git's own HTTP server, and the API for its pull requests. Both want the token."""

    def __init__(self, folder, origin):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.bare, self.url = folder, folder / "agents.git", f"http://127.0.0.1:{self.server_port}"
        git(folder, "clone", "-q", "--bare", origin, self.bare)
        git(self.bare, "config", "http.receivepack", "true")
        self.pulls, self.comments, self.may_open, self._clones = [], [], True, 0
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def branches(self):
        return git(self.bare, "for-each-ref", "--format=%(refname:short)", "refs/heads").split()

    def clone(self, *options):
        self._clones += 1
        git(self.folder, "clone", "-q", *options, self.bare.as_uri(), clone := self.folder / f"clone{self._clones}")
        return clone

    def checkout(self, *options):
        git(clone := self.clone(*options), "remote", "set-url", "origin", f"{self.url}/agents.git")
        return clone

    def close(self, pull, merged=False):
        pull |= {"head": self._shown(pull)["head"], "state": "closed", "merged_at": "2027-01-01" if merged else None}
        pull["commits"] = git(self.bare, "rev-list", f"main..{pull['head']['sha']}").split()

    def variables(self):
        (event := self.folder / "event.json").write_text(json.dumps({"pull_request": {"number": 7}}))
        return {
            "GITHUB_API_URL": f"{self.url}/api",
            "GITHUB_SERVER_URL": self.url,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_EVENT_PATH": str(event),
            "GITHUB_BASE_REF": "main",
            "GITHUB_STEP_SUMMARY": str(self.folder / "summary.md"),
        }

    def run(self, workflow, clone, **inputs):
        """The exit status and output of a workflow's job. Its steps that install things are left out."""
        action, (job,) = (
            read_yaml(ROOT / "action.yml"),
            read_yaml(clone / ".github/workflows" / workflow)["jobs"].values(),
        )
        use = job["steps"][-1]
        assert use["with"].keys() <= action["inputs"].keys()
        known = {"github.token": TOKEN, "github.event.repository.private": "false", "matrix.agent": "bot"}
        known |= {f"secrets.{name}": value for name, value in os.environ.items()}

        def filled(text):
            return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: known.get(found[1], ""), str(text))

        given = {name: about.get("default") for name, about in action["inputs"].items()} | use["with"] | inputs
        known |= {f"inputs.{name}": filled(value) for name, value in given.items()}
        shared = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")} | self.variables()
        shared["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{shared['PATH']}"
        status, printed = 0, ""
        for step in (step for step in action["runs"]["steps"] if "if" in step):
            if _holds(step["if"], known, failed=bool(status)):
                own = {name: filled(value) for name, value in (use["env"] | step.get("env", {})).items()}
                shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
                done = subprocess.run(shell, cwd=clone, env=shared | own, capture_output=True, text=True)
                known[f"steps.{step.get('id')}.outcome"] = "failure" if done.returncode else "success"
                status, printed = status or done.returncode, printed + done.stdout + done.stderr
        return status, printed

    def answer(self, method, path, query, body):
        """The status, the JSON, and whether a further page follows. A page has two entries."""
        match method, path.removeprefix(f"/api/repos/{REPOSITORY}/").split("/"):
            case "GET", ["pulls"]:
                branch = query["head"].removeprefix("owner:")
                return 200, [self._shown(pull) for pull in self.pulls[::-1] if pull["branch"] == branch], False
            case "POST", ["pulls"] if self.may_open:
                assert git(self.bare, "rev-list", f"{body['base']}..{body['head']}") and len(body["body"]) <= 65_536
                number = len(self.pulls) + 1
                fixed = {"number": number, "html_url": f"{self.url}/pull/{number}", "state": "open", "merged_at": None}
                self.pulls.append(body | fixed | {"branch": body["head"]})
                return 201, self._shown(self.pulls[-1]), False
            case "PATCH", ["pulls", number]:
                self.pulls[int(number) - 1] |= body
                return 200, self._shown(self.pulls[int(number) - 1]), False
            case "GET", ["pulls", number, "commits"]:
                return _page([{"sha": commit} for commit in self.pulls[int(number) - 1]["commits"]], query)
            case "GET", ["issues", "7", "comments"]:
                return _page([comment | {"id": id_} for id_, comment in enumerate(self.comments)], query)
            case "POST", ["issues", "7", "comments"]:
                self.comments.append(body | {"user": BOT})
                return 201, {}, False
            case "PATCH", ["issues", "comments", id_]:
                self.comments[int(id_)] |= body
                return 200, {}, False
        return 403, {"message": "Resource not accessible by integration"}, False

    def _shown(self, pull):
        return (
            pull | {"head": {"sha": git(self.bare, "rev-parse", pull["branch"])}} if pull["state"] == "open" else pull
        )


def _page(entries, query):
    end = 2 * int(query["page"])
    return 200, entries[end - 2 : end], end < len(entries)


def _holds(condition, known, failed):
    """For the few forms that action.yml uses."""
    terms = condition.removeprefix("${{ ").removesuffix(" }}").split(" && ")
    tests = [term.split(" ") for term in terms if term not in ("always()", "!cancelled()")]
    met = all((known.get(name) == value.strip("'")) == (sign == "==") for name, sign, value in tests)
    return met and (not failed or len(tests) < len(terms))


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        address, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_api = address.path.startswith("/api/")
        basic = f"Basic {b64encode(f'x-access-token:{TOKEN}'.encode()).decode()}"
        if self.headers.get_all("Authorization") != [f"Bearer {TOKEN}" if is_api else basic]:
            return self.send(401, [], b"{}")
        if is_api:
            query, body = dict(parse_qsl(address.query)), json.loads(sent or "null")
            status, data, more = self.server.answer(self.command, address.path, query, body)
            return self.send(status, [("Link", '<next>; rel="next"')] * more, json.dumps(data).encode())
        variables = {
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": address.path,
            "QUERY_STRING": address.query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        out = subprocess.run(
            ["git", "http-backend"], input=sent, env=os.environ | variables, capture_output=True
        ).stdout
        head, _, content = out.partition(b"\r\n\r\n")
        return self.send(200, [line.split(": ", 1) for line in head.decode().splitlines()], content)

    do_GET = do_POST = do_PATCH = respond

    def send(self, status, headers, content):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(content))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
