"""`modelport serve` in a process of its own, on a free loopback port."""

import re
import subprocess
from contextlib import contextmanager

import httpx

from support.commands import spawn


@contextmanager
def serving(model, *flags):
    """Gives a client, with the server's process as `.process`. The model is called `m`."""
    with spawn("serve", model, "--name", "m", "--port", "0", *flags, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (address := re.search(r"http://127\.0\.0\.1:\d+", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            with httpx.Client(base_url=address[0], trust_env=False, timeout=60) as client:
                client.process = process
                yield client
        finally:
            process.terminate()
            process.wait(60)
        assert "Traceback" not in process.stderr.read()
