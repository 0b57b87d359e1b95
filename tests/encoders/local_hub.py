"""A stand-in for the Hugging Face Hub."""

import contextlib
import hashlib
import http.server
import json
import threading
import types

import huggingface_hub
from huggingface_hub import HfApi, constants


@contextlib.contextmanager
def serve_model(name, files, cache, monkeypatch):
    """A hub on loopback with one model, and an empty cache. `revisions` holds each one's commit and files."""
    state = types.SimpleNamespace(files=dict(files), requests=[])
    state.revisions = {"main": ("a" * 40, state.files)}

    def pages():
        for label, (commit, files) in state.revisions.items():
            listing = json.dumps({"id": name, "siblings": [{"rfilename": file} for file in files]}).encode()
            if label == "main":
                yield f"/api/models/{name}", (commit, listing)
            for revision in (label, commit):
                yield f"/api/models/{name}/revision/{revision}", (commit, listing)
                for file, content in files.items():
                    yield f"/{name}/resolve/{revision}/{file}", (commit, content)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            commit, body = dict(pages()).get(self.path, ("", b""))
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", commit)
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
    with contextlib.ExitStack() as stack:
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        state.stop = stack.close
        yield state
