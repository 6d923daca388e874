"""What only the tests need for running `speechgate`."""

import sys
from pathlib import Path

STEADY = (sys.executable, "-P", Path(__file__).with_name("steady.py"))
DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


def stops_with(result):
    """The error message of a command that failed cleanly: exit status 1 and no traceback."""
    assert result.returncode == 1, result.stderr
    assert "Traceback" not in result.stderr
    [message] = [line for line in result.stderr.splitlines() if line.startswith("speechgate: ")]
    return message
