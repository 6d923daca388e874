"""Forks `speechgate` commands from a process that has already imported the server.

The imports take longer than most tests do. A command that depends on them still gets a new Python.
"""

import multiprocessing
import os
import runpy
import sys

from benchmarks.harness import server

_READ_AT_IMPORT = ("HF_", "LD_", "PYTHON", "TMPDIR")
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "speechgate.app.cli", "tests.support.preloaded"])


def _read_at_import(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_IMPORT)}


_USUAL, _start_afresh = _read_at_import(os.environ), server.start


def start(command, env, stdout, stderr, cwd=None, *, all_cores):
    """Takes the place of the harness's `start`.

    A forked command counts one core unless it is given `all_cores`. The other test processes keep
    the cores busy, so a model's threads would spend much of their time waiting for each other.
    """
    if cwd or command[0] != sys.executable or _read_at_import(env) != _USUAL:
        return _start_afresh(command, env, stdout, stderr, cwd)
    return _Forked(command, env, all_cores, stdout.name, stderr.name)


class _Forked:
    """Has as much of `subprocess.Popen` as the tests use."""

    def __init__(self, *arguments):
        self._process = process = _CONTEXT.Process(target=_run, args=arguments)
        process.start()
        self.pid, self.kill, self.terminate = process.pid, process.kill, process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.poll() is not None, f"still running after {timeout} s"
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)


def _run(command, env, all_cores, *outputs):
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    if not all_cores:
        os.sched_getaffinity = lambda _: {0}
    os.environ.clear()
    os.environ.update(env)
    _, flag, *sys.argv = command
    run = {"-m": runpy.run_module, "-P": runpy.run_path}[flag]
    run(str(sys.argv[0]), run_name="__main__")
