"""The dashboard's address: as a browser reaches it, and as the command line finds it."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import Request

from nightforge.files import digest, write_atomically
from nightforge.stores.project import Project


def public_url(request: Request) -> str:
    """Our own pages name it in `Origin`, which holds whatever a proxy does to the scheme, host and port."""
    origin = request.headers.get("origin", "")
    if request.headers.get("sec-fetch-site") == "same-origin" and origin.startswith(("http://", "https://")):
        return origin
    return str(request.base_url).rstrip("/")


@contextmanager
def announced(project: Project, url: str) -> Iterator[None]:
    """Let `running_url` find this address. The lock tells it from that of a server that was killed."""
    note = project.state("dashboards") / digest(url)[:12]
    with project.lock(f"dashboard-{note.name}"):
        write_atomically(note, url.encode())
        try:
            yield
        finally:
            note.unlink(missing_ok=True)


def running_url(project: Project) -> str | None:
    """The address of the project's dashboard, if one runs. Of several, the one that has run longest."""
    notes = sorted(project.state("dashboards").iterdir(), key=lambda note: note.stat().st_mtime_ns)
    return next((note.read_text() for note in notes if project.is_locked(f"dashboard-{note.name}")), None)
