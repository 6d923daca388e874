"""Sets up the tests' own process, before it imports any library."""

import os
import sys

from speechgate.app.config import libraries

libraries.configure()
# Threads that spin while they are idle would take the cores from the other test process.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Many containers turn bytecode off, and every process that a test starts would compile the source.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
