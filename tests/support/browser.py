"""A page in headless Chromium, driven over the DevTools pipe."""

import base64
import json
import subprocess
import time
from contextlib import contextmanager

from support.needs import chromium


class Page:
    def __init__(self, process, url):
        self._process, self._count, self._session = process, 0, {}
        target = self._call("Target.createTarget", url=url)
        self._session = self._call("Target.attachToTarget", flatten=True, **target)

    def _call(self, method, **parameters):
        self._count += 1
        request = {"id": self._count, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while True:
            data = b"".join(iter(lambda: self._process.stdout.read(1).strip(b"\0"), b""))
            if (message := json.loads(data)).get("id") == self._count:
                return message.get("result", {})

    def wait_for(self, expression, seconds=120):
        """The first value of a JavaScript expression that is not empty."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if (
                value := self._call("Runtime.evaluate", expression=expression, returnByValue=True)
                .get("result", {})
                .get("value")
            ):
                return value
            time.sleep(0.1)
        raise TimeoutError(expression)

    def screenshot(self):
        return base64.b64decode(self._call("Page.captureScreenshot")["data"])


@contextmanager
def opened(url, profile):
    # The protocol's pipe is file descriptors 3 and 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *chromium(profile), "--remote-debugging-pipe"]
    with subprocess.Popen(
        [*command, "--window-size=900,900"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        try:
            yield Page(process, url)
        finally:
            process.terminate()
