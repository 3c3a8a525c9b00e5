"""A real HTTP server on loopback that can be made to misbehave."""

import gzip
import hashlib
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    connection: int

    @property
    def name(self):
        return unquote(self.target.partition("?")[0]).lstrip("/")


@dataclass
class Answer:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_after: int | None = None
    """The connection is closed after this many bytes of the body."""


class Site(ThreadingHTTPServer):
    """Serves `files` by name. `meddle(request, answer)` may change an answer, or return another."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, files=(), *, ranges=True, compress=False, delay=0.0, meddle=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.ranges, self.compress, self.delay, self.meddle = dict(files), ranges, compress, delay, meddle
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.sent, self.busy, self.most_busy = [], 0, 0, 0
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def asked(self, method="GET"):
        return [request.name for request in self.requests if request.method == method]

    def answer(self, request):
        if request.name not in self.files:
            return Answer(404, b"<!DOCTYPE html><title>Not Found</title>", {"Content-Type": "text/html"})
        body = self.files[request.name]
        headers = {"ETag": f'"{hashlib.sha256(body[:4096]).hexdigest()[:16]}-{len(body)}"'}
        if self.compress and "gzip" in request.headers.get("accept-encoding", ""):
            return Answer(200, gzip.compress(body, 1), {"Content-Encoding": "gzip"})
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", ""))
        if not (wanted and self.ranges):
            return Answer(200, body, headers)
        start, stop = int(wanted[1]), min(int(wanted[2] or len(body)) + 1, len(body))
        if start >= len(body):
            return Answer(416, b"", {"Content-Range": f"bytes */{len(body)}"})
        return Answer(206, body[start:stop], {**headers, "Content-Range": f"bytes {start}-{stop - 1}/{len(body)}"})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        site = self.server
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self.client_address[1])
        with site.lock:
            site.requests.append(request)
            site.busy += 1
            site.most_busy = max(site.most_busy, site.busy)
        time.sleep(site.delay)
        answer = site.answer(request)
        answer = (site.meddle and site.meddle(request, answer)) or answer
        body = b"" if self.command == "HEAD" else answer.body[: answer.cut_after]
        with site.lock:
            site.busy -= 1
            site.sent += len(body)
        self.send_response_only(answer.status)
        for name, value in {"Content-Length": len(answer.body), **answer.headers}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = answer.cut_after is not None

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def files_of(folder, prefix=""):
    return {prefix + p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
