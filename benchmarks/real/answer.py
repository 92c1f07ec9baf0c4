"""Hand in the answer to a relayed request, from stdin, then wait for the next request and print it."""

import argparse
import sys
import textwrap
import time
from pathlib import Path

DONE = "done"
POLL_SECONDS = 0.2
PAGE_CHARACTERS = 27_000
"""A request is printed in pages, since an agent's shell may cut longer output."""


def request_file(folder: Path, number: int) -> Path:
    return folder / f"{number:03}.request"


def answer_file(folder: Path, number: int) -> Path:
    return folder / f"{number:03}.answer"


def write_whole(path: Path, text: str) -> None:
    """A reader finds all of the text, or no file."""
    draft = path.with_name(f"{path.name}.part")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def hand_in(folder: Path, number: int, text: str) -> None:
    if not request_file(folder, number).exists() or answer_file(folder, number).exists():
        sys.exit(f"Request {number} is not waiting for an answer. Run this without a number to see which one is.")
    if not text.strip():
        sys.exit(f"The answer to request {number} is empty. Give it on stdin.")
    write_whole(answer_file(folder, number), text.strip())


def next_request(folder: Path, page: int, seconds: float) -> str:
    """A page of the oldest request without an answer, or else DONE or WAITING."""
    deadline = time.monotonic() + seconds
    while not (folder / DONE).exists():
        numbers = (int(path.stem) for path in folder.glob("*.request"))
        if waiting := [number for number in numbers if not answer_file(folder, number).exists()]:
            return _page(folder, min(waiting), page)
        if time.monotonic() >= deadline:
            return "WAITING: no request yet. Run this again, without a number."
        time.sleep(POLL_SECONDS)
    return "DONE"


def _page(folder: Path, number: int, page: int) -> str:
    text = request_file(folder, number).read_text(encoding="utf-8")
    pages = textwrap.wrap(text, PAGE_CHARACTERS, expand_tabs=False, replace_whitespace=False, drop_whitespace=False)
    page = min(page, len(pages))
    ending = f"CONTINUED: read on with --page {page + 1}" if page < len(pages) else f"END OF REQUEST {number}"
    return f"=== REQUEST {number} ===\n{pages[page - 1]}\n=== {ending} ==="


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the relay's folder")
    parser.add_argument("number", type=int, nargs="?", help="the request that stdin answers. Without it, only wait")
    parser.add_argument("--page", type=int, default=1, help="of a long request")
    parser.add_argument("--wait", type=float, default=540, help="the most seconds to wait")
    options = parser.parse_intermixed_args()
    if options.number is not None:
        hand_in(options.folder, options.number, sys.stdin.read())
    print(next_request(options.folder, options.page, options.wait))


if __name__ == "__main__":
    main()
