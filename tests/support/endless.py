"""Functions that never return, for a worker to run. Each leaves its process id in a folder."""

import os
import re
from contextlib import suppress


def spin(folder):
    (folder / str(os.getpid())).touch()
    while True:
        with suppress(BaseException):
            while True:
                pass


def backtrack(folder):
    (folder / str(os.getpid())).touch()
    re.fullmatch("(a+)+b", "a" * 100)
