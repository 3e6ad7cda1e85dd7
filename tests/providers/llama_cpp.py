"""A real llama.cpp server: ``llama-server`` on the path, with the model in ``LLAMA_MODEL``."""

import os
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.support.servers import free_port


@contextmanager
def serving(context):
    """Yield the server's address."""
    if "LLAMA_MODEL" not in os.environ:
        pytest.skip("LLAMA_MODEL names no GGUF file")
    url = f"http://127.0.0.1:{(port := free_port())}"
    options = f"--host 127.0.0.1 --port {port} --ctx-size {context} --parallel 1 --threads 1"
    command = ["llama-server", "--model", os.environ["LLAMA_MODEL"], "--offline", *options.split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not _is_up(url):
                assert server.poll() is None, "llama-server did not start"
                time.sleep(0.2)
            yield f"{url}/v1"
        finally:
            server.kill()


def _is_up(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", trust_env=False).is_success
