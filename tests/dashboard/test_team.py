"""Members, their invitations, and what ends when they leave."""

import re
import subprocess
import time
from urllib.parse import quote

import pytest

from nightforge.services.dashboard import credentials, team
from nightforge.stores.project import Project
from nightforge.stores.sqlite import Sqlite


def made_by(board, client):
    """A function that says whether each of a new token, share link and invitation still works."""
    token = {"Authorization": f"Bearer {client.post('/api/metrics-tokens').json()['secret']}"}
    share = client.post(f"/api{board.agent}/shares", json={"details": True}).json()["secret"]
    invitation, stranger = client.post("/api/members/owner/invitation").json()["secret"], board.client()
    return lambda: (
        [stranger.get(url, headers=token).is_success for url in ("/metrics", share)]
        + [stranger.get(invitation).is_success]
    )


@pytest.mark.parametrize(
    ("command", "left"),
    [
        (["remove", "a-org_admin"], [False, False, False]),
        (["invite", "a-org_admin", "--role", "editor"], [False, False, False]),
        (["invite", "a-org_admin", "--role", "admin"], [True, True, False]),
    ],
)
def test_links_and_tokens_end_with_the_role_that_made_them(project, board, command, left):
    owner = board.client()
    owner.get(board.link)
    owner.headers["X-Nightforge"] = "1"
    theirs, owners = made_by(board, board.client("org_admin")), made_by(board, owner)
    assert theirs() == [True] * 3
    done = project.cli("team", *command)
    assert f"that they made: {left.count(False)}." in done.out + done.err
    assert (theirs(), owners()) == (left, [True] * 3)


def test_links_of_the_first_schema_are_revoked_or_listed_for_a_decision(project):
    old = Sqlite(Project(project.root), "team", team.MIGRATIONS[:1])
    old.run("INSERT INTO members VALUES ('local', 'ada', 'admin')")
    rows = [("metrics", "ada"), ("metrics", "gone"), ("metrics", "command line"), ("share_details", "p/bot")]
    for number, (kind, subject) in enumerate(rows):
        old.insert("passes", id=number, hash=number, kind=kind, organisation="local", subject=subject, made_at=number)
    old.close()
    said = project.cli("team", "remove", "ada").out
    assert "they made: 1." in said and "The maker of 1 share link was not recorded" in said
    left = credentials.Credentials(team.Team(Project(project.root))).listed("local", "metrics", "share_details")
    assert [(one.subject, one.made_by) for one in left] == [("command line", "command line"), ("p/bot", None)]


def test_a_double_click_signs_in_and_nobody_else_can_follow(project, board, monkeypatch):
    link = project.cli("team", "invite", "ada").out.strip()
    assert link.startswith(f"{board.url}/sign-in/")
    ours, theirs = (link + re.search(r'action="(.*?)"', board.client().get(link).text)[1] for _ in range(2))
    assert board.client().post(ours, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert board.client().post(ours).status_code == 303  # the answer that the browser drops
    browser = board.client()
    assert browser.post(ours).status_code == 303 and browser.get("/api/me").json()["name"] == "ada"
    assert [board.client().post(url).status_code for url in (theirs, link)] == [401, 401]
    monkeypatch.setattr(credentials, "after", lambda seconds: time.time() + seconds + 61)
    assert (board.client().post(ours).status_code, browser.get(link).status_code) == (401, 303)


def test_an_invitation_says_so_when_no_dashboard_runs(project):
    (Project(project.root).state("dashboards") / "killed").write_text("http://127.0.0.1:9")
    done = project.cli("team", "invite", "ada")
    assert done.out.startswith("http://127.0.0.1:4300/") and "No dashboard runs" in done.err


def test_nobody_locks_themselves_out(board):
    here, elsewhere = board.client("org_admin"), board.client("org_admin")
    assert here.delete("/api/members/a-org_admin/sessions").json()["message"].endswith(": 1.")
    assert here.delete("/api/members/a-org_admin").status_code == 409
    assert here.post("/api/members/a-org_admin/role", json={"role": "viewer"}).status_code == 409
    assert (here.get("/team").status_code, elsewhere.get("/team").status_code) == (200, 401)


def test_names_are_taken_as_people_write_them_and_only_once(project, board, tmp_path_factory):
    admin = board.client("org_admin")

    def add(name, role="viewer"):
        return admin.post("/api/members", json={"name": name, "role": role})

    for name in ("Ada Lovelace", "Se\u00e1n O'Brien, Jr.", "\u0905\u0928\u093f\u0932 #2 (50%?)"):
        assert add(name, "admin").json()["name"] == name
        for again in (name, f" {name} ".replace(" ", "\u00a0").replace("\u00e1", "a\u0301")):
            assert "is a member already, as admin" in add(again).json()["error"]
        changed = admin.post(f"/api/members/{quote(name)}/role", json={"role": "editor"})
        assert changed.json()["message"] == f"Changed the role of {name} from admin to editor."
    assert {add(name).status_code for name in ("ada lovelace", "a/b", "..", " ", "a\x1b", "Command Line")} == {400}
    assert "from editor to viewer" in project.cli("team", "invite", "Ada Lovelace", "--role", "viewer").err
    subprocess.run(["git", "init", "-q", folder := tmp_path_factory.mktemp("theirs") / "My Agents"], check=True)
    assert "project My-Agents" in project.cli("team", "add-project", folder, "--org", "Acme Ltd").out
