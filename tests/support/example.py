"""Running a site's ``manage.py`` as its owner would, outside the tests' own settings."""

import os
import subprocess
from contextlib import contextmanager

from .servers import wait_for_port


def clean_environment(**variables):
    ours = (
        "DJANGO_",
        "TEST_",
        "DATABASE_URL",
        "REDIS_URL",
        "CHAT_MODEL",
        "VIRTUAL_ENV",
        "PYTHONPATH",
    )
    return {k: v for k, v in os.environ.items() if not k.startswith(ours)} | variables


@contextmanager
def serving(command, port, log, **options):
    """Run a server until the block ends, then kill it without warning."""
    with log.open("a") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        wait_for_port(port, process)
        yield
    finally:
        process.kill()
        process.wait()
        print(log.read_text())
