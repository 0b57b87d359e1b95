import hashlib
import http.server
import threading
import types

import pytest

from mtl_jax.data.public import download


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, and no download unless a test starts a server."""
    monkeypatch.setenv("MTL_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MTL_JAX_OFFLINE", "1")
    return tmp_path / "cache"


@pytest.fixture
def put(tmp_path, monkeypatch):
    """Writes a file under $MTL_JAX_DATA."""
    monkeypatch.setenv("MTL_JAX_DATA", str(tmp_path / "data"))

    def write(name, content):
        path = tmp_path / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        fault = server.faults.pop(0) if server.faults else None
        server.requests.append(self.path)
        body = server.files.get(self.path)
        if fault == "silent":
            server.closing.wait(5)
        elif body is None or fault == "error":
            self.send_error(404 if body is None else 503)
        else:
            body = {"wrong": body[::-1], "too long": body * 3}.get(fault, body)
            self.send_response(200)
            if fault != "truncate unannounced":
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            broken = fault in ("stall", "truncate", "truncate unannounced")
            self.wfile.write(body[: len(body) // 2] if broken else body)
            if fault == "stall":
                server.closing.wait(5)

    def log_message(self, *arguments):
        pass


class Server(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.faults, self.requests, self.closing = {}, [], [], threading.Event()

    def offer(self, name, content):
        self.files[f"/{name}"] = content
        url = f"http://127.0.0.1:{self.server_port}/{name}"
        return download.Remote((url,), hashlib.sha256(content).hexdigest())

    def handle_error(self, request, address):
        pass  # The client hangs up on bad answers.


@pytest.fixture
def server(cache, monkeypatch):
    """Serves what is offered on loopback, with one of `faults` in each answer until they are used up."""
    monkeypatch.delenv("MTL_JAX_OFFLINE")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", types.SimpleNamespace(sleep=lambda seconds: None))
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
