"""A PostgreSQL and a Redis on loopback that belong to one test, which may therefore kill them."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

from tests.support.servers import free_port, wait_for_port

# Debian, Red Hat and Homebrew keep PostgreSQL's server programs off the PATH.
POSTGRES_FOLDERS = ["usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/*/opt/postgresql*/bin"]


def find_program(*names, folders=()):
    extra = [str(found) for folder in folders for found in sorted(Path("/").glob(folder))[::-1]]
    path = os.pathsep.join([*os.get_exec_path(), *extra])
    for name in names:
        if found := shutil.which(name, path=path):
            return Path(found)
    raise RuntimeError(f"This test needs {names[0]}. Install it, or add its folder to PATH.")


class Service:
    process = None
    #: Arguments for ``Popen``.
    account = {}

    def __init__(self, log):
        self.log, self.port = log, free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="conversation-kit-"))

    def spawn(self, *command):
        with self.log.open("a") as log:
            return subprocess.Popen(
                list(map(str, command)), cwd=self.directory, stdout=log, stderr=log, **self.account
            )

    def close(self):
        if self.process:
            self.stop()
        shutil.rmtree(self.directory)


class Postgres(Service):
    #: The log that is kept lets a replica catch up after a restart.
    options = ("unix_socket_directories=", "wal_keep_size=256MB")

    def __init__(self, log, copy_of=None):
        self.copy_of = copy_of
        self.initdb = find_program("initdb", folders=POSTGRES_FOLDERS).resolve()
        super().__init__(log)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
        self.settings = {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": "postgres",
            "USER": "faults",
            "HOST": "127.0.0.1",
            "PORT": self.port,
            "CONN_HEALTH_CHECKS": True,
            "OPTIONS": {"pool": {"min_size": 2, "max_size": 12, "timeout": 2}},
        }

    def start(self):
        if not (self.directory / "data").exists() and self._create().wait():
            raise RuntimeError(f"Could not make a database:\n{self.log.read_text()}")
        # Without fsync, commits still survive anything short of the machine's own crash.
        options = f"-D data -h 127.0.0.1 -p {self.port} -F".split()
        options += [f"--{option}" for option in self.options]
        self.process = self.spawn(self.initdb.with_name("postgres"), *options)
        while not self._answers():
            wait_for_port(self.port, self.process)
            time.sleep(0.05)

    def stop(self, crash=False):
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait()

    def _create(self):
        if self.copy_of:
            return self.spawn("cp", "-Rp", self.copy_of.directory / "data", "data")
        options = ["-Ddata", "-Ufaults", "-Atrust", "-EUTF8", "--no-locale", "--no-sync"]
        return self.spawn(self.initdb, *options)

    def _answers(self):
        try:
            psycopg.connect(f"postgres://faults@127.0.0.1:{self.port}/postgres").close()
        except psycopg.OperationalError:
            return False
        return True


class Replica(Postgres):
    """A standby that shows each of its primary's commits some seconds late."""

    def __init__(self, log, primary, seconds):
        super().__init__(log)
        self.primary = primary
        self.options = (*self.options, f"recovery_min_apply_delay={seconds}s")

    def _create(self):
        options = f"-D data -h 127.0.0.1 -p {self.primary.port} -U faults -R -c fast --no-sync"
        return self.spawn(self.initdb.with_name("pg_basebackup"), *options.split())


class Redis(Service):
    def __init__(self, log):
        self.program = find_program("redis-server", "valkey-server")
        super().__init__(log)
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self):
        self.process = self.spawn(
            self.program, "--bind", "127.0.0.1", "--port", self.port, "--save", ""
        )
        wait_for_port(self.port, self.process)

    def stop(self):
        self.process.kill()
        self.process.wait()
