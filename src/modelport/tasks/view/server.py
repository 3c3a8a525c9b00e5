"""Serves Netron's page and one model on loopback.

Netron's own server lets its page ask a third party for the user's country and send analytics, so it is not used.
"""

from __future__ import annotations

import html
import re
import secrets
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

from modelport.errors import UnsupportedError

_MODEL, _PAGE = "model.onnx", "index.html"
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript",
    ".css": "text/css",
    ".json": "application/json",
}
_POLICY = "default-src 'self' data: blob:; script-src 'self'; style-src 'self' 'unsafe-inline'; frame-src 'none'"


def netron_folder() -> Path:
    if (spec := find_spec("netron")) is None or spec.origin is None:
        raise UnsupportedError("viewing needs Netron", remedy="Install it: pip install 'modelport[view]'")
    return Path(spec.origin).parent


class ViewServer(ThreadingHTTPServer):
    """Its paths start with a secret, so that no other page or user of the machine can read the model."""

    daemon_threads = True

    def __init__(self, model: bytes, title: str, port: int) -> None:
        self.files = {path.name: path for path in netron_folder().iterdir() if path.suffix in _TYPES}
        super().__init__(("127.0.0.1", port), _ViewHandler)
        self.root = f"/{secrets.token_urlsafe(12)}/"
        self.url = f"http://127.0.0.1:{self.server_port}{self.root}"
        # Without a version the page sends no analytics, and without a date it does not expire.
        settings = {"type": "Python", "version": "0.0.0", "file": _MODEL, "name": title}
        tags = "".join(f'<meta name="{key}" content="{html.escape(value)}">' for key, value in settings.items())
        page = re.sub(r'<meta name="(version|date)"[^>]*>', "", self.files[_PAGE].read_text("utf-8"))
        self.made = {_MODEL: model, "": page.replace("</head>", f"{tags}</head>").encode(errors="replace")}


class _ViewHandler(BaseHTTPRequestHandler):
    server: ViewServer

    def do_GET(self) -> None:
        path, server = self.path.partition("?")[0], self.server
        name = path.removeprefix(server.root)
        if not (path.startswith(server.root) and (name in server.made or name in server.files)):
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        body = server.made[name] if name in server.made else server.files[name].read_bytes()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", _TYPES.get(Path(name or _PAGE).suffix, "application/octet-stream"))
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("Referrer-Policy", "no-referrer")
        # The page then neither looks up the country nor asks about analytics that it does not send.
        self.send_header("Set-Cookie", f"consent=1; Path={server.root}; SameSite=Strict")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_arguments: object) -> None:
        """Requests are of no interest."""
