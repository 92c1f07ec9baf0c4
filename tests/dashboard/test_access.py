import json
import re
import subprocess
from pathlib import Path

import httpx
import pytest
from workspace import eventually

from nightforge.errors import Unfinished
from nightforge.services.dashboard import credentials
from nightforge.services.dashboard.server import ROUTERS

ROLES = ["viewer", "editor", "admin", "org_admin"]
OPEN = ("/sign-in/", "/shared/", "/api/shared/", "/api/auth/token", "/api/auth/refresh", "/metrics?")
LEAST = [
    (r"^(POST|DELETE) /api/members", "org_admin"),
    (r"/(members|audit|passes|team|shares?|prune|metrics-tokens)$|/passes/|/export/", "admin"),
    (r"^(POST|DELETE) /api/projects|/(drafts|next-night)$", "editor"),
    (r"^GET ", "viewer"),
]


def routes(board):
    """Every route, with a body that no write takes: a role that may write gets as far as a 4xx about that."""
    names = {"project": board.project, "agent": "bot", "table": "runs", "form": "csv", "name": "nobody"}
    found = [(method, route.path) for router in ROUTERS for route in router.routes for method in route.methods]
    for method, path in [*found, ("GET", "/openapi.json")]:
        yield method, re.sub(r"\{(\w+)\}", lambda name: names.get(name[1], "x"), path)


def status(client, method, path):
    with client.stream(method, path, json=None if method == "GET" else []) as response:
        return response.status_code


def test_every_route_as_a_stranger_each_role_and_another_organisation(project, board, night, tmp_path_factory):
    theirs = tmp_path_factory.mktemp("theirs")
    subprocess.run(["git", "init", "-q", theirs], check=True)
    assert project.cli("team", "add-project", theirs, "--org", "rival").code == 0
    assert project.cli("team", "add-project", project.root, "--org", "rival").code == 2
    clients, rival, limit_by_address = (
        {r: board.client(r) for r in ROLES},
        board.client("org_admin", "rival"),
        board.client(),
    )
    head, walked = project.git("rev-parse", "HEAD"), 0
    for method, path in routes(board):
        if f"{path}?".startswith(OPEN):
            assert status(limit_by_address, method, path) in (401, 404, 422), path
            continue
        assert status(limit_by_address, method, path) == 401, path
        if "/projects/" in path:
            assert status(rival, method, path) in (403, 404), path
        if path.endswith("sign-out"):
            continue
        least = next(role for pattern, role in LEAST if re.search(pattern, f"{method} {path}"))
        for role, client in clients.items():
            got, allowed = status(client, method, path), ROLES.index(role) >= ROLES.index(least)
            expected = (200, 303) if method == "GET" else (200, 404, 409, 422)
            assert got in (expected if allowed else (403,)), f"{role}: {method} {path} gave {got}"
        walked += 1
    assert walked > 35 and project.git("rev-parse", "HEAD") == head

    share = clients["admin"].post(f"/api{board.agent}/shares", json={}).json()
    assert rival.delete(f"/api/passes/{share['id']}").status_code == 404
    assert rival.delete("/api/members/a-viewer").status_code == 404
    assert rival.get("/api/projects").json() == [theirs.name]
    assert {entry["member"] for entry in rival.get("/api/audit").json()} == {"a-org_admin", "command line"}
    assert [member["organisation"] for member in rival.get("/api/members").json()] == ["rival"]
    metrics = {"Authorization": f"Bearer {rival.post('/api/metrics-tokens').json()['secret']}"}
    assert "bot" not in limit_by_address.get("/metrics", headers=metrics).raise_for_status().text
    assert limit_by_address.get("/api/projects", headers=metrics).status_code == 401


def test_tokens_expire_refresh_once_and_are_revoked(project, board, monkeypatch):
    def me(tokens):
        return httpx.get(f"{board.url}/api/me", headers={"Authorization": f"Bearer {tokens['access_token']}"})

    def refresh(tokens):
        return httpx.post(f"{board.url}/api/auth/refresh", json={"token": tokens["refresh_token"]})

    with monkeypatch.context() as patch:
        patch.setattr(credentials, "ACCESS_SECONDS", -1)
        old = board.tokens("viewer")
    new = refresh(old).json()
    assert (me(old).status_code, me(new).json()["role"]) == (401, "viewer")
    project.cli("team", "invite", "a-viewer", "--role", "editor")
    assert me(new).json()["role"] == "editor"
    assert me({"access_token": new["access_token"][:-6] + "AAAAAA"}).status_code == 401
    assert [refresh(old).status_code, me(new).status_code, refresh(new).status_code] == [401] * 3
    again = board.tokens("editor")
    project.cli("team", "remove", "a-editor")
    project.cli("team", "invite", "a-editor")
    assert me(again).status_code == 401 and project.cli("team", "remove", "owner").code == 2


def test_an_invitation_works_once_and_a_cookie_cannot_be_used_by_another_site(project, board):
    link, browser = (
        project.cli("team", "invite", "ada", "--role", "admin", "--url", board.url).out.strip(),
        board.client(),
    )
    assert "set-cookie" not in browser.get(link).headers
    assert "HttpOnly" in browser.post(link).headers["set-cookie"] and board.client().post(link).status_code == 401
    assert browser.post("/api/metrics-tokens").status_code == 403
    assert browser.post("/api/auth/sign-out", headers={"X-Nightforge": "1"}).status_code == 204
    assert browser.get("/").status_code == 401
    stored = b"".join(path.read_bytes() for path in (project.root / ".nightforge").glob("team.sqlite*"))
    assert board.link.rpartition("/")[2].encode() not in stored


def test_rates_and_sizes_are_limited(board):
    one, other = board.client("viewer"), board.client("editor")
    assert other.post(f"/api{board.agent}/labels", content=b" " * 100_000).status_code == 413
    board.state.user_rate, board.state.organisation_rate = 3, 5
    assert [one.get("/api/me").status_code for _ in range(4)] == [200, 200, 200, 429]
    answers = [other.get("/api/me") for _ in range(3)]
    assert [a.status_code for a in answers] == [200, 200, 429] and int(answers[-1].headers["retry-after"]) > 0


def test_writes_are_logged_for_good(board):
    admin = board.client("org_admin")
    admin.post("/api/members", json={"name": "grace", "role": "viewer"})
    board.client("viewer").post(f"/api{board.agent}/revert", json={"iteration": 1})
    admin.post(f"/api{board.agent}/shares", json={"details": True})
    entries = admin.get("/api/audit").json()
    log = [(one["member"], one["action"], one["detail"]) for one in entries if one["action"] != "get tokens"]
    assert log == [
        ("a-org_admin", "make a share link for bot", f"details: yes; project: {board.project}"),
        ("a-viewer", "revert iteration 1 of bot", "failed: This takes the role editor, and yours is viewer."),
        ("a-viewer", "revert iteration 1 of bot", f"project: {board.project}"),
        ("a-org_admin", "add the member grace as viewer", ""),
    ]
    for statement in ("DELETE FROM audit", "UPDATE audit SET member = ''"):
        with pytest.raises(Unfinished, match="append-only"):
            board.state.team.store.run(statement)


def test_a_share_link_shows_no_text_unless_asked_and_metrics_fit_the_grafana_file(board, night):
    from prometheus_client.parser import text_string_to_metric_families

    admin, limit_by_address = board.client("admin"), board.client()
    for details in (False, True):
        share = admin.post(f"/api{board.agent}/shares", json={"details": details}).json()
        for url in (share["secret"], share["secret"].replace("/shared/", "/api/shared/")):
            text = limit_by_address.get(url).raise_for_status().text
            assert [word in text for word in ("Say alpha", "Open question", "Reply:")] == [details] * 3
            assert "Hidden question" not in text and "Be polite" not in text
        admin.delete(f"/api/passes/{share['id']}")
        assert limit_by_address.get(share["secret"]).status_code == 404
    token = admin.post("/api/metrics-tokens").json()["secret"]
    text = limit_by_address.get("/metrics", headers={"Authorization": f"Bearer {token}"}).text
    samples = {s.name: s.value for family in text_string_to_metric_families(text) for s in family.samples}
    grafana = json.loads((Path(__file__).parents[2] / "deployments/units/grafana.json").read_text())
    assert set(re.findall(r"nightforge_\w+", str(grafana))) <= samples.keys()
    assert samples["nightforge_held_out_score"] == pytest.approx(200 / 3)
    assert "/api/projects/{project}/agents/{agent}/cost" in admin.get("/openapi.json").json()["paths"]


def test_pages_follow_a_revert_and_hide_cases_that_have_since_been_held_out(project, board, night):
    client, api = board.client("viewer"), f"/api{board.agent}"

    def scores():
        (agent,) = client.get(f"/api/projects/{board.project}").json()["agents"]
        return round(agent["score"], -1), round(agent["held_out_score"])

    def shown():
        health = client.get(f"{api}/health").json()
        cells = [f"{api}/health/{row['id']}/{column}" for row in health["rows"] for column in row["cells"]]
        return "".join(client.get(url).raise_for_status().text for url in [f"{api}/decisions", *cells])

    assert scores() == (70, 67) and "Open question" in shown()
    assert project.cli("revert").code == 0
    assert scores() == (30, 33) and "No gain stands" in project.cli("report").out
    project.write([case | {"held_out": True} for case in json.loads(project.suite.read_text())["evals"]])
    assert "Open question" not in shown()


def test_a_night_that_somebody_else_started_is_followed_by_ten_and_stopped(project, models, board, prefect):
    models.latency, editor, api = 0.05, board.client("editor"), f"/api{board.agent}"
    assert editor.post(f"{api}/start", json={"budget": 1, "proposer_command": "id"}).status_code == 422
    streams = [editor.send(editor.build_request("GET", f"{api}/events"), stream=True) for _ in range(10)]
    running = project.spawn("run", "--plateau", 0)
    for lines in (stream.iter_lines() for stream in streams):
        assert any("#1 reject" in line for line in lines)
    assert editor.post(f"{api}/start", json={"budget": 1}).status_code == 409
    assert editor.get(f"{api}/decisions").json()["steps"] and editor.get(f"{api}/receipts").json()["status"] == "intact"
    editor.post(f"{api}/stop")
    assert "cancelled" in running.communicate(timeout=60)[1] and running.returncode == 3
    assert eventually(lambda: editor.get(f"{api}/live").json()["doing"] == "stopped")


def test_the_command_is_closed_by_default_and_prints_a_link(project):
    server = project.spawn("dashboard", "--port", 0)
    try:
        link = server.stdout.readline().split()[-1]
        assert link.startswith("http://127.0.0.1:") and httpx.get(link.partition("sign-in")[0]).status_code == 401
        assert "/agents/bot" in httpx.get(link, follow_redirects=True).text
    finally:
        server.terminate()
    assert server.communicate(timeout=30)[1] == "" and server.returncode == 0
