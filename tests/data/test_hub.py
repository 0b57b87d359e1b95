import contextlib
import hashlib
import http.server
import json
import subprocess
import sys
import threading
import types

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import HfApi, constants

from mtl_jax.data import hub
from mtl_jax.errors import UserError

TABLE = np.arange(16, dtype=np.float16).reshape(8, 2)
FILES = {
    "config.json": b'{"model_type": "bert"}',
    "vocab.txt": b"[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nread\n##ing\nRead\n",
    "model.safetensors": safetensors.numpy.save({"bert.embeddings.word_embeddings.weight": TABLE}),
    "pytorch_model.bin": b"never read",
}
NAME = "sentence-transformers/all-tiny"


@pytest.fixture
def folder(tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


@pytest.fixture
def local_hub(tmp_path, monkeypatch):
    """A hub on loopback with one model, and an empty cache."""
    state = types.SimpleNamespace(files=dict(FILES), requests=[])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            listing = {"id": NAME, "siblings": [{"rfilename": name} for name in state.files]}
            pages = {f"/{NAME}/resolve/main/{name}": content for name, content in state.files.items()}
            body = {**pages, f"/api/models/{NAME}": json.dumps(listing).encode()}.get(self.path, b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", "a" * 40)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(huggingface_hub, "model_info", HfApi(endpoint).model_info)
    with contextlib.ExitStack() as stack:
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        state.stop = stack.close
        yield state


def test_a_model_is_downloaded_as_far_as_needed_and_then_read_from_the_cache(local_hub):
    assert hub.load_model_config(NAME) == {"model_type": "bert"}
    assert hub.load_tokenizer(NAME).encode("read").ids == [2, 5, 3]
    assert not any("safetensors" in path for path in local_hub.requests)
    folder = hub.model_folder("all-tiny")
    assert {path.name for path in folder.iterdir()} == set(FILES) - {"pytorch_model.bin"}

    local_hub.requests.clear()
    assert hub.model_folder(NAME) == folder
    hub.load_model_config(NAME), hub.load_tokenizer(NAME), hub.load_token_table(NAME)
    assert not local_hub.requests


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        ("model.safetensors", "Pickled"),
        ("vocab.txt", "tokenizer.json"),
        ("config.json", "not a Transformers"),
    ],
)
def test_an_unfit_hub_model_is_refused_before_any_download(local_hub, missing, message):
    del local_hub.files[missing]
    with pytest.raises(UserError, match=message):
        hub.model_folder(NAME)
    assert len(local_hub.requests) == 1


def test_an_unknown_model_and_an_unreachable_hub_are_told_apart(local_hub):
    with pytest.raises(UserError, match=r"no such model.*full id"):
        hub.model_folder("someone/else")
    local_hub.stop()
    with pytest.raises(UserError, match=r"could not be downloaded.*connection"):
        hub.model_folder(NAME)


@pytest.mark.parametrize("source", ["", "./missing", "/no/such/folder", "a/b/c", "two words"])
def test_a_missing_folder_is_not_taken_for_a_hub_id(local_hub, source):
    with pytest.raises(UserError, match="neither a folder nor a hub id"):
        hub.model_folder(source)
    assert not local_hub.requests


def test_a_file_is_not_a_model(folder):
    with pytest.raises(UserError, match="is a file"):
        hub.model_folder(str(folder / "model.safetensors"))


def test_the_token_table_comes_raw_as_float32(folder):
    table = hub.load_token_table(str(folder))
    assert table.dtype == np.float32
    np.testing.assert_array_equal(table, TABLE)


def test_a_bare_vocabulary_gives_berts_tokenizer_with_the_models_case(folder):
    pair = hub.load_tokenizer(str(folder)).encode("Reading", "what")
    assert pair.tokens == ["[CLS]", "read", "##ing", "[SEP]", "[UNK]", "[SEP]"]
    assert pair.type_ids == [0, 0, 0, 0, 1, 1]
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert hub.load_tokenizer(str(folder)).encode("Reading").tokens[1] == "Read"


def test_saved_padding_and_truncation_are_cleared(folder):
    tokenizer = hub.load_tokenizer(str(folder))
    tokenizer.enable_padding(length=20)
    tokenizer.enable_truncation(4)
    tokenizer.save(str(folder / "tokenizer.json"))
    assert len(hub.load_tokenizer(str(folder)).encode("read " * 6)) == 8


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("config.json", hub.load_model_config),
        ("tokenizer.json", hub.load_tokenizer),
        ("model.safetensors", hub.load_token_table),
    ],
)
def test_a_damaged_or_missing_file_is_named(folder, name, load):
    (folder / "vocab.txt").unlink()
    (folder / name).write_text("version 1, a pointer and not the file")
    with pytest.raises(UserError, match=f"Cannot read .*{name}"):
        load(str(folder))
    (folder / name).unlink()
    with pytest.raises(UserError, match=f"has (no|neither) {name}"):
        load(str(folder))


def test_reading_a_model_imports_no_jax(folder):
    code = "import sys, mtl_jax.data.hub as h; h.load_token_table(sys.argv[1]); exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, str(folder)]).returncode == 0
