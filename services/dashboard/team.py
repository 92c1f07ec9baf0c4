"""Organisations, their projects and members, and the log of what each did."""

import re
from datetime import datetime
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel

from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.results import now
from nightforge.stores.project import Project
from nightforge.stores.sqlite import Sqlite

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
)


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
        name = re.sub(r"[^\w.-]+", "-", home.root.name).strip("-.") or "project"
        self.store.run("INSERT OR IGNORE INTO projects VALUES (?, ?, '.')", HOME, name)

    def projects(self, organisation: str) -> dict[str, Project]:
        rows = self.store.run("SELECT * FROM projects WHERE organisation = ? ORDER BY rowid", organisation)
        return {row["name"]: Project(self.home.root / row["root"]) for row in rows}

    def add_project(self, organisation: str, folder: Path, name: str | None) -> str:
        """This is also how an organisation starts. A project belongs to one."""
        root = Project.around(folder).root
        if not folder.is_dir() or not (root / ".git").exists():
            raise BadInput(f"{shown(folder)} is not in a git repository. Check the path.")
        name, stored = _plain(name or root.name), "." if root == self.home.root else str(root)
        if not self.store.run(
            "INSERT OR IGNORE INTO projects VALUES (?, ?, ?) RETURNING 1", _plain(organisation), name, stored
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
        rows = self.store.run("SELECT * FROM members WHERE organisation = ? AND name = ?", organisation, name)
        return Member.model_validate(rows[0]) if rows else None

    def set_member(self, organisation: str, name: str, role: Role | None) -> None:
        """Add a member or change their role. None removes them and ends their sessions."""
        if organisation not in self.organisations():
            raise BadInput(f"There is no organisation {organisation}. Start it: nightforge team add-project")
        if (organisation, name) == (HOME, OWNER) and role != "org_admin":
            raise BadInput(f"{OWNER} is whoever runs this dashboard, and stays an org_admin.")
        with self.store.transaction():
            if twins := [
                m.name for m in self.members(organisation) if m.name != name and m.name.lower() == name.lower()
            ]:
                raise BadInput(f"That member is written {twins[0]} here. Write it so.")
            if [m.name for m in self.members(organisation) if m.may("org_admin")] == [name] and role != "org_admin":
                raise BadInput(f"{name} is the last org_admin. Make another one first.")
            if role:
                self.store.run("INSERT OR REPLACE INTO members VALUES (?, ?, ?)", organisation, _plain(name), role)
            elif self.store.run(
                "DELETE FROM members WHERE organisation = ? AND name = ? RETURNING 1", organisation, name
            ):
                self.sign_out(organisation, name)
            else:
                raise BadInput(f"{organisation} has no member {name}.")

    def sign_out(self, organisation: str, name: str) -> None:
        """End a member's sessions, tokens and unused links."""
        kinds = "('link', 'invitation', 'session', 'refresh')"
        self.store.run(
            f"DELETE FROM passes WHERE organisation = ? AND subject = ? AND kind IN {kinds}", organisation, name
        )

    def record(self, organisation: str, member: str, action: str, detail: str = "") -> None:
        values = now().isoformat(), organisation, member, action, detail
        self.store.run("INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?)", *values)

    def audit(self, organisation: str, before: int | None = None, most: int = 100) -> list[AuditEntry]:
        """Newest first."""
        query = "SELECT * FROM audit WHERE organisation = ? AND id < coalesce(?, id + 1) ORDER BY id DESC LIMIT ?"
        return list(map(AuditEntry.model_validate, self.store.run(query, organisation, before, most)))


def _plain(name: str) -> str:
    if not re.fullmatch(r"\w[\w.@+-]{0,99}", name):
        raise BadInput(f"A name may hold only letters, digits and . @ + _ -, got {name[:100]!r}")
    return name
