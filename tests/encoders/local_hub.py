"""A stand-in for the Hugging Face Hub."""

import contextlib
import hashlib
import http.server
import json
import threading
import time
import types

import huggingface_hub
from huggingface_hub import HfApi, constants


@contextlib.contextmanager
def serve_model(name, files, cache, monkeypatch):
    """A hub on loopback with one model, and an empty cache.

    `revisions` holds each one's commit and files. `refuse(path)` may return a status and headers to answer
    with. Nobody sleeps: `pauses` holds the seconds that the client meant to.
    """
    state = types.SimpleNamespace(files=dict(files), requests=[], pauses=[], refuse=lambda path: None)
    state.revisions = {"main": ("a" * 40, state.files)}

    def pages():
        for label, (commit, files) in state.revisions.items():
            siblings = [{"rfilename": file} for file in files]
            listing = json.dumps({"id": name, "sha": commit, "siblings": siblings}).encode()
            tree = [{"type": "file", "path": file, "size": len(files[file]), "oid": "0"} for file in files]
            if label == "main":
                yield f"/api/models/{name}", (commit, listing)
            for revision in (label, commit):
                yield f"/api/models/{name}/revision/{revision}", (commit, listing)
                yield f"/api/models/{name}/tree/{revision}", (commit, json.dumps(tree).encode())
                for file, content in files.items():
                    yield f"/{name}/resolve/{revision}/{file}", (commit, content)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            state.requests.append(path)
            commit, body = dict(pages()).get(path, ("", b""))
            status, headers = 200 if body else 404, {}
            if refusal := state.refuse(path):
                (status, headers), body = refusal, b""
            elif not body and path.startswith(f"/api/models/{name}/revision/"):
                headers = {"X-Error-Code": "RevisionNotFound"}
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", commit)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    for setting, value in {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(cache),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, setting, value)
    monkeypatch.setattr(huggingface_hub, "model_info", HfApi(endpoint).model_info)
    monkeypatch.delenv("MTL_JAX_OFFLINE")
    monkeypatch.setattr(time, "sleep", state.pauses.append)
    state.go_offline = lambda: monkeypatch.setenv("MTL_JAX_OFFLINE", "1")
    with contextlib.ExitStack() as stack:
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        state.stop = stack.close
        yield state
