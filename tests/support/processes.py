"""Python processes that start in a fraction of the usual time, since most of it is imports."""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys

forkserver = multiprocessing.get_context("forkserver")
forkserver.set_forkserver_preload(["tests.support.preloaded"])


class Forked:
    """``python -m module …`` in a process of its own, with the methods of a ``Popen``."""

    def __init__(self, args, *, cwd, env, log):
        assert args[0] == "-m"
        self.args = args
        self._process = forkserver.Process(
            target=_run, args=(args[1:], cwd, dict(env), log), daemon=True
        )
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(argv, cwd, env, log):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with open(log, "a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
            stream.reconfigure(line_buffering=True)
    sys.argv = argv
    runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
