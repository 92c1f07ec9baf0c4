import subprocess
import sys

SCRIPT = """
import asyncio, sys
sys.modules["torch"] = sys.modules["llguidance"] = None
import nightforge.proposer.steps
from nightforge.adapters.local import LocalModel
from nightforge.errors import BadInput
from nightforge.models import Message, Request
try:
    asyncio.run(LocalModel("some/model").complete(Request("", (Message("user", "Hi"),))))
except BadInput as error:
    print(error)
"""


def test_without_the_extra_the_first_call_says_how_to_install_it():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert 'pip install ".[local]"' in result.stdout
