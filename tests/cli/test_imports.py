"""An agent without references, episodes or callees is scored and improved without loading any service."""

import subprocess
import sys

import pytest
from workspace import cases

WATCH = """
import atexit, sys
unused = ("nightforge.services", "lancedb", "a2a", "mcp", "iroh", "x402", "web3", "aiogram", "slack_sdk")
atexit.register(lambda: print("imported:", [name for name in sys.modules if name.startswith(unused)]))
"""


@pytest.mark.parametrize(
    "program",
    [
        "from nightforge.cli import main; sys.argv[1:] = ['eval']; main()",
        "from nightforge.cli import main; sys.argv[1:] = ['run', '--max-iterations', '1']; main()",
        "from nightforge import flows; flows.evaluate_agent('agents/bot'); flows.improve_fleet('.', max_iterations=1)",
    ],
)
def test_no_service_is_imported(project, prefect, program):
    project.write(cases(4, 0))
    done = subprocess.run([sys.executable, "-c", WATCH + program], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "imported: []"), done.stderr


def test_help_loads_no_payment_library():
    program = WATCH + "from nightforge.cli import main; sys.argv[1:] = ['--help']; main()"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "services.payments" in done.stdout and "'x402'" not in done.stdout and "'web3'" not in done.stdout


def test_help_loads_only_the_command_of_packs():
    program = WATCH + "from nightforge.cli import create_app; create_app()"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert loaded.count("services.packs.") == loaded.count("services.packs.commands") == 1
