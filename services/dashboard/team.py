"""Organisations, their projects and members, and the log of what each did."""

import re
import unicodedata
from datetime import datetime
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel

from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.results import now
from nightforge.stores.changes import OWNER as COMMAND_LINE
from nightforge.stores.project import Project
from nightforge.stores.sqlite import Sqlite
from nightforge.text import count

Role = Literal["viewer", "editor", "admin", "org_admin"]
HOME, OWNER = "local", "owner"
"""The organisation of the project that the dashboard runs in, and its first member."""
MIGRATIONS = (
    f"""
    CREATE TABLE projects (organisation TEXT, name TEXT, root TEXT UNIQUE, PRIMARY KEY (organisation, name));
    CREATE TABLE members (organisation TEXT, name TEXT, role TEXT NOT NULL, PRIMARY KEY (organisation, name));
    CREATE TABLE passes (
        id TEXT PRIMARY KEY, hash TEXT UNIQUE, spent_hash TEXT, kind TEXT NOT NULL, organisation TEXT NOT NULL,
        subject TEXT NOT NULL, made_at REAL NOT NULL, expires_at REAL
    );
    CREATE TABLE audit (id INTEGER PRIMARY KEY, at TEXT, organisation TEXT, member TEXT, action TEXT, detail TEXT);
    CREATE TRIGGER no_update BEFORE UPDATE ON audit BEGIN SELECT raise(ABORT, 'the audit log is append-only'); END;
    CREATE TRIGGER no_delete BEFORE DELETE ON audit BEGIN SELECT raise(ABORT, 'the audit log is append-only'); END;
    INSERT INTO members VALUES ('{HOME}', '{OWNER}', 'org_admin')
    """,
    """
    ALTER TABLE passes ADD COLUMN made_by TEXT;
    UPDATE passes SET made_by = subject WHERE kind = 'metrics';
    DELETE FROM passes WHERE kind = 'metrics' AND subject != 'command line' AND (organisation, subject) NOT IN
        (SELECT organisation, name FROM members WHERE role IN ('admin', 'org_admin'))
    """,
)
_MADE_WITH_ROLE: dict[Role, str] = {"admin": "('share', 'share_details', 'metrics')", "org_admin": "('invitation')"}
"""The kinds of credential that each role may make, which end when their maker loses it."""


class Member(BaseModel):
    """A person's name and role in an organisation."""

    organisation: str
    name: str
    role: Role

    def may(self, role: Role) -> bool:
        return get_args(Role).index(self.role) >= get_args(Role).index(role)


class AuditEntry(BaseModel):
    """One action of a member, as the audit log has it."""

    id: int
    at: datetime
    member: str
    action: str
    detail: str


class Team:
    """The dashboard's store of organisations, projects and members."""

    def __init__(self, home: Project) -> None:
        self.home, self.store = home, Sqlite(home, "team", MIGRATIONS)
        self.store.run("INSERT OR IGNORE INTO projects VALUES (?, ?, '.')", HOME, _slug(home.root.name))

    def projects(self, organisation: str) -> dict[str, Project]:
        rows = self.store.run("SELECT * FROM projects WHERE organisation = ? ORDER BY rowid", organisation)
        return {row["name"]: Project(self.home.root / row["root"]) for row in rows}

    def add_project(self, organisation: str, folder: Path, name: str | None) -> str:
        """This is also how an organisation starts. A project belongs to one."""
        root = Project.around(folder).root
        if not folder.is_dir() or not (root / ".git").exists():
            raise BadInput(f"{shown(folder)} is not in a git repository. Check the path.")
        name, stored = _slug(name or root.name), "." if root == self.home.root else str(root)
        if not self.store.run(
            "INSERT OR IGNORE INTO projects VALUES (?, ?, ?) RETURNING 1", _checked(organisation), name, stored
        ):
            raise BadInput(f"{shown(root)} is served already, or {organisation} has another project named {name}.")
        return name

    def remove_project(self, organisation: str, name: str) -> None:
        """Its files stay. Its share links end."""
        with self.store.transaction():
            query = "DELETE FROM projects WHERE organisation = ? AND name = ? AND root != '.' RETURNING 1"
            if not self.store.run(query, organisation, name):
                raise BadInput(f"{organisation} has no project {name} that can be removed. See: nightforge team list")
            query = "DELETE FROM passes WHERE organisation = ? AND kind LIKE 'share%' AND instr(subject, ?) = 1"
            self.store.run(query, organisation, f"{name}/")

    def organisations(self) -> list[str]:
        return [row["organisation"] for row in self.store.run("SELECT DISTINCT organisation FROM projects")]

    def members(self, organisation: str) -> list[Member]:
        rows = self.store.run("SELECT * FROM members WHERE organisation = ? ORDER BY name", organisation)
        return list(map(Member.model_validate, rows))

    def member(self, organisation: str, name: str) -> Member | None:
        rows = self.store.run("SELECT * FROM members WHERE organisation = ? AND name = ?", organisation, tidy(name))
        return Member.model_validate(rows[0]) if rows else None

    def set_member(self, organisation: str, name: str, role: Role | None) -> str:
        """Add a member or change their role. None removes them and ends their sessions. Says what was done."""
        if organisation not in self.organisations():
            raise BadInput(f"There is no organisation {organisation}. Start it: nightforge team add-project")
        if (organisation, name := _checked(name)) == (HOME, OWNER) and role != "org_admin":
            raise BadInput(f"{OWNER} is whoever runs this dashboard, and stays an org_admin.")
        with self.store.transaction():
            members, old = self.members(organisation), self.member(organisation, name)
            if twins := [m.name for m in members if m.name != name and m.name.casefold() == name.casefold()]:
                raise BadInput(f"That member is written {twins[0]} here. Write it so.")
            if [m.name for m in members if m.may("org_admin")] == [name] and role != "org_admin":
                raise BadInput(f"{name} is the last org_admin. Make another one first.")
            if role:
                self.store.run("INSERT OR REPLACE INTO members VALUES (?, ?, ?)", organisation, name, role)
            elif old:
                self.store.run("DELETE FROM members WHERE organisation = ? AND name = ?", organisation, name)
                self.sign_out(organisation, name)
            else:
                raise BadInput(f"{organisation} has no member {name}.")
            if not old:
                return f"Added {name} as {role}."
            done = f"Changed the role of {name} from {old.role} to {role}." if role else f"Removed {name}."
            return f"{name} stays {role}." if role == old.role else done + self._revoke_made_by(old)

    def _revoke_made_by(self, old: Member) -> str:
        """End the links and tokens that a member made with a role that they no longer have, and say so."""
        new, revoked = self.member(old.organisation, old.name), 0
        lost = [role for role in _MADE_WITH_ROLE if old.may(role) and not (new and new.may(role))]
        for role in lost:
            query = f"DELETE FROM passes WHERE organisation = ? AND made_by = ? AND kind IN {_MADE_WITH_ROLE[role]}"
            revoked += len(self.store.run(f"{query} RETURNING 1", old.organisation, old.name))
        query = "SELECT 1 FROM passes WHERE organisation = ? AND made_by IS NULL AND kind LIKE 'share%'"
        unknown = len(self.store.run(query, old.organisation)) if "admin" in lost else 0
        ended = f" Revoked the links and tokens that they made: {revoked}."
        left = f" The maker of {count(unknown, 'share link')} was not recorded: check those on the Team page."
        return ended * bool(revoked) + left * bool(unknown)

    def sign_out(self, organisation: str, name: str, keep: str | None = None) -> int:
        """End a member's sessions, tokens and unused links, but for the one with the id `keep`. Returns how many."""
        kinds = "('link', 'invitation', 'used_invitation', 'session', 'refresh')"
        query = f"DELETE FROM passes WHERE organisation = ? AND subject = ? AND kind IN {kinds} AND id IS NOT ?"
        ended = self.store.run(f"{query} RETURNING kind", organisation, name, keep)
        return sum(row["kind"] != "used_invitation" for row in ended)

    def record(self, organisation: str, member: str, action: str, detail: str = "") -> None:
        values = now().isoformat(), organisation, member, action, detail
        self.store.run("INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?)", *values)

    def audit(self, organisation: str, before: int | None = None, most: int = 100) -> list[AuditEntry]:
        """Newest first."""
        query = "SELECT * FROM audit WHERE organisation = ? AND id < coalesce(?, id + 1) ORDER BY id DESC LIMIT ?"
        return list(map(AuditEntry.model_validate, self.store.run(query, organisation, before, most)))


def tidy(name: str) -> str:
    """A name as it is stored, however it was typed or pasted."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def _checked(name: str) -> str:
    """The name of a member or an organisation. A member's is part of an address."""
    name = tidy(name)
    if not re.fullmatch(r"\w[^/\\<>]{0,99}", name) or not name.isprintable():
        raise BadInput(
            f"A name starts with a letter or digit, and has up to 100 characters and no / \\ < >, got {name[:100]!r}"
        )
    if name.casefold() == COMMAND_LINE:
        raise BadInput(f"The audit log uses the name {name!r} for what is done in a terminal. Choose another.")
    return name


def _slug(name: str) -> str:
    """A project's name, as it stands in addresses."""
    return re.sub(r"[^\w.@+-]+", "-", name).strip("-.")[:100] or "project"
