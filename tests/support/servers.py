"""A real server process on loopback, sharing the tests' database."""

import json
import os
import signal
import socket
import time
from pathlib import Path

from django.conf import settings
from django.db import connection

from .processes import Forked

ROOT = Path(__file__).resolve().parents[2]
DAPHNE = "-m daphne -v 0 -b 127.0.0.1 -p {port} conversation_kit.asgi:application"


def free_port():
    """A port that a server can bind, and that the system gives nobody else for a minute."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            listener.accept()[0].close()  # The side that closes first is left in TIME_WAIT.
    return address[1]


def wait_for_port(port, process, seconds=60):
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise RuntimeError(f"Nothing came up on port {port}: {process.args}")


class Server:
    """Keyword arguments are Django settings for the process, as JSON."""

    def __init__(self, log, command=DAPHNE, **overrides):
        self.log, self.command, self.port = log, command, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        keys = ["ENGINE", "NAME", "USER", "PASSWORD", "HOST", "PORT", "OPTIONS"]
        database = {key: connection.settings_dict[key] for key in [*keys, "CONN_HEALTH_CHECKS"]}
        if connection.vendor == "sqlite":  # Django's default, which must do for the kit's writes.
            database["OPTIONS"] = database["OPTIONS"] | {"transaction_mode": None}
        self.settings = {
            "DATABASES": {"default": database},
            "MEDIA_ROOT": str(settings.MEDIA_ROOT),
            "DEBUG": True,  # Serves the static files.
            **overrides,
        }

    @property
    def environment(self):
        return os.environ | {
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "TEST_SERVER_SETTINGS": json.dumps(self.settings),
        }

    def start(self):
        self.process = self.spawn(self.command.format(port=self.port).split())
        wait_for_port(self.port, self.process)
        return self

    def spawn(self, arguments):
        """Run Python with these arguments, and with the server's settings and log."""
        return Forked(arguments, cwd=ROOT, env=self.environment, log=self.log)

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    def restart(self):
        self.kill()
        return self.start()
