#!/usr/bin/env python3
"""Set up .venv in this clone, then run the demo, the tests or the checks. Needs Python 3.14+, pip and git.

python3 nf demo [OPTIONS]     python3 nf test [PYTEST OPTIONS]     python3 nf check
"""

import os
import shutil
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BIN = ROOT / ".venv" / "bin"
EXTRAS = {"demo": "local", "test": "dev", "check": "dev,local"}
IN_PARALLEL = ("pytest", "-q", "--numprocesses=2", "--dist=loadfile")


def run(program: str, *arguments: object, cwd: Path = ROOT, setup: bool = False) -> None:
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # else each process of the tests compiles every library anew
    command = [str(BIN / program), *map(str, arguments)]
    if status := subprocess.call(command, cwd=cwd, env=environment, stdout=sys.stderr if setup else None):
        sys.exit(status)


def install(extras: str) -> None:
    if not (BIN / "pip").exists():
        venv.create(BIN.parent, with_pip=True)
    print(f"Installing nightforge[{extras}] into .venv", file=sys.stderr)
    shutil.rmtree(ROOT / "build", ignore_errors=True)
    # Strict mode links each file under the one import name, which mypy and import-linter need.
    strict = ["--config-settings", "editable_mode=strict"]
    run(
        "python",
        "-m",
        "pip",
        "install",
        "-q",
        "--no-compile",
        "-c",
        "constraints.txt",
        "-e",
        f".[{extras}]",
        *strict,
        setup=True,
    )


def main() -> None:
    task, *options = sys.argv[1:] or [""]
    if task not in EXTRAS or sys.version_info < (3, 14):
        sys.exit(__doc__)
    install(EXTRAS[task])
    if task == "demo":
        run("nightforge", "demo", *options, cwd=Path.cwd())
    elif task == "test":
        run(*IN_PARALLEL, "-m", "not local and not slow", *options)
    else:
        run("ruff", "check", ".", "nf")
        run("ruff", "format", "--check", ".", "nf")
        run("lint-imports")
        with ThreadPoolExecutor() as beside:  # the tests wait often enough to leave room for it
            types = beside.submit(run, "mypy")
            run(*IN_PARALLEL, "-m", "slow")
            types.result()
        run("pytest", "-q", "-m", "local")


if __name__ == "__main__":
    main()
