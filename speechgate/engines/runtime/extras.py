"""Tells the operator how to install an extra."""

import shlex
import sys
from pathlib import Path


def install_advice(extra: str) -> str:
    """How to install an extra. pip alone would bring back the CPU build of ONNX Runtime."""
    environment = Path(sys.prefix)
    if environment.name == ".venv" and (environment / ".speechgate-install").exists():
        command = f"make install EXTRAS={extra}"
    else:
        # This names the interpreter, as a bare `python` is another when no environment is active.
        command = f"{shlex.quote(sys.executable)} deploy/install.py --editable {extra}"
    return (
        f"run `{command}` in the speechgate checkout, "
        f"which installs .[{extra}] and keeps the CUDA set-up"
    )
