"""`nightforge.apps.cli` is where release 0.1.0 had the command line, and its installed scripts look for it there."""

import sys

from nightforge import cli

sys.modules[f"{__name__}.cli"] = cli
