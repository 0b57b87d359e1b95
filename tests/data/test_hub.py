import errno
import json
import socket
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

from mtl_jax.config import ModelConfig
from mtl_jax.data import hub
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.data.languages import ENGLISH, in_english, resolve_vectors
from mtl_jax.errors import HubError, OfflineError, UserError
from tests.encoders.local_hub import serve_model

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
    with serve_model(NAME, FILES, tmp_path / "cache", monkeypatch) as state:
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
def test_an_unfit_hub_model_is_refused_before_weights_are_downloaded(local_hub, missing, message):
    del local_hub.files[missing]
    with pytest.raises(UserError, match=message):
        hub.model_folder(NAME)
    assert not any(path.endswith((".safetensors", ".bin")) for path in local_hub.requests)


def test_an_unknown_model_and_an_unreachable_hub_are_told_apart(local_hub):
    with pytest.raises(UserError, match=r"no such model.*full id"):
        hub.model_folder("someone/else")
    local_hub.stop()
    with pytest.raises(HubError, match=r"could not be downloaded.*connection"):
        hub.model_folder(NAME)


@pytest.mark.parametrize(
    "source", ["", "./missing", "/no/such/folder", "a/b/c", "two words", "a/b@", "a/b@c/../d", "./a@v1"]
)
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


@pytest.mark.parametrize("revision", ["v1", "b" * 40])
def test_a_pinned_revision_is_kept_apart_from_main_and_is_read_offline(local_hub, revision):
    older = safetensors.numpy.save({"embeddings.word_embeddings.weight": -TABLE})
    local_hub.revisions["v1"] = ("b" * 40, FILES | {"model.safetensors": older})
    for _ in ("online", "offline"):
        np.testing.assert_array_equal(hub.load_token_table(NAME), TABLE)
        np.testing.assert_array_equal(hub.load_token_table(f"{NAME}@{revision}"), -TABLE)
        assert hub.load_tokenizer(f"all-tiny@{revision}").encode("read").ids == [2, 5, 3]
        local_hub.stop()


def test_an_unknown_revision_is_told_from_an_unknown_model_and_never_replaced_by_main(local_hub):
    hub.model_folder(NAME)
    with pytest.raises(UserError, match="has no revision 'v9'"):
        hub.model_folder(f"{NAME}@v9")
    with pytest.raises(UserError, match="no such model"):
        hub.model_folder("someone/else@v9")
    local_hub.go_offline()
    with pytest.raises(OfflineError, match=r"@v9 .*not in the hub cache"):
        hub.model_folder(f"{NAME}@v9")


def test_a_folder_may_have_an_at_sign_in_its_name(tmp_path, monkeypatch):
    (tmp_path / "bert@v1").mkdir()
    (tmp_path / "bert@v1/config.json").write_text('{"model_type": "mine"}')
    monkeypatch.chdir(tmp_path)
    assert hub.load_model_config("bert@v1") == {"model_type": "mine"}


JAPANESE = {"tokenizer_class": "BertJapaneseTokenizer"}


@pytest.mark.parametrize("has_json", [False, True])
@pytest.mark.parametrize(
    ("file", "settings", "name"),
    [
        ("tokenizer_config.json", JAPANESE, "BertJapaneseTokenizer"),
        ("config.json", JAPANESE, "BertJapaneseTokenizer"),
        ("config.json", {"model_type": "roformer"}, "RoFormerTokenizer"),
        (
            "tokenizer_config.json",
            {"tokenizer_class": "Mine", "auto_map": {"AutoTokenizer": ["my.Mine"]}},
            "Mine",
        ),
    ],
)
def test_a_tokenizer_that_runs_its_own_code_is_refused(folder, file, settings, name, has_json):
    if has_json:
        hub.load_tokenizer(str(folder)).save(str(folder / "tokenizer.json"))
    (folder / file).write_text(json.dumps(settings))
    with pytest.raises(UserError, match=f"class {name}, .*Choose a model"):
        hub.load_tokenizer(str(folder))


@pytest.mark.parametrize("config", [{"model_type": "mpnet"}, {"tokenizer_class": "MPNetTokenizerFast"}])
def test_another_class_than_berts_needs_its_tokenizer_json(folder, config):
    tokenizer = hub.load_tokenizer(str(folder))
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=r"MPNetTokenizer.*save_pretrained"):
        hub.load_tokenizer(str(folder))
    tokenizer.save(str(folder / "tokenizer.json"))
    assert hub.load_tokenizer(str(folder)).encode("read").ids == [2, 5, 3]


def test_the_tokenizers_own_config_overrules_the_models(folder):
    (folder / "config.json").write_text(json.dumps(JAPANESE))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "ElectraTokenizerFast"}')
    assert hub.load_tokenizer(str(folder)).encode("read").ids == [2, 5, 3]


def cache_only(local_hub, folder, main):
    """A Japanese model, of which the cache has `main` but not the file that names the class."""
    local_hub.files["tokenizer_config.json"] = json.dumps(JAPANESE).encode()
    if main == "tokenizer.json":
        local_hub.files[main] = hub.load_tokenizer(str(folder)).to_str().encode()
    for file in ("config.json", main):
        huggingface_hub.hf_hub_download(NAME, file)


@pytest.mark.parametrize("main", ["vocab.txt", "tokenizer.json"])
def test_a_partial_download_is_completed_and_checked(local_hub, folder, main):
    cache_only(local_hub, folder, main)
    for _ in ("online", "offline"):
        with pytest.raises(UserError, match="BertJapaneseTokenizer"):
            hub.load_tokenizer(NAME)
        local_hub.stop()


@pytest.mark.parametrize("main", ["vocab.txt", "tokenizer.json"])
def test_a_tokenizer_is_never_used_without_its_settings(local_hub, folder, main):
    cache_only(local_hub, folder, main)
    local_hub.refuse = lambda path: (429, {})
    with pytest.raises(HubError, match="HTTP 429"):
        hub.load_tokenizer(NAME)
    local_hub.go_offline()
    with pytest.raises(OfflineError, match="with a connection"):
        hub.load_tokenizer(NAME)


def test_offline_a_copy_without_a_listing_serves_if_it_has_the_files(local_hub, folder):
    local_hub.files["tokenizer.json"] = hub.load_tokenizer(str(folder)).to_str().encode()
    local_hub.files["tokenizer_config.json"] = b"{}"
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        huggingface_hub.hf_hub_download(NAME, file)
    local_hub.go_offline()
    assert hub.load_tokenizer(str(hub.model_folder(NAME))).encode("read").ids == [2, 5, 3]


def default_vectors():
    rows = TaskData("classification", {"train": Examples(["read"], ["a"])})
    return resolve_vectors(ModelConfig(), Corpus({}, {"task": rows}))


@pytest.fixture
def default_hub(tmp_path, monkeypatch):
    """A hub with the model that gives the default vectors and tells English from other languages."""
    with serve_model(ENGLISH, FILES, tmp_path / "cache", monkeypatch) as state:
        yield state


@pytest.mark.parametrize("request_number", range(1, 10))
def test_one_refusal_of_any_request_is_waited_out(default_hub, request_number):
    refusal = (429, {"Retry-After": "7"})
    default_hub.refuse = lambda path: len(default_hub.requests) == request_number and refusal
    assert default_vectors() == f"hub:{ENGLISH}"
    assert len(default_hub.requests) > request_number
    default_hub.go_offline()
    np.testing.assert_array_equal(hub.load_token_table(ENGLISH), TABLE)


@pytest.mark.parametrize(
    ("status", "headers", "pauses"),
    [
        (429, {"Retry-After": "7"}, [7] * 4),
        (429, {"RateLimit": '"api";r=0;t=55'}, [56] * 4),
        (429, {"Retry-After": "86400"}, []),
        (503, {}, [1, 2, 4, 8]),
    ],
)
def test_a_hub_that_keeps_refusing_stops_the_run(default_hub, status, headers, pauses):
    default_hub.refuse = lambda path: (status, headers)
    with pytest.raises(HubError, match=f"HTTP {status}.*again"):
        default_vectors()
    assert default_hub.pauses == pauses
    with pytest.raises(HubError):
        in_english(Examples(["Ein Satz auf Deutsch"]))


@pytest.mark.parametrize("how", ["MTL_JAX_OFFLINE", "HF_HUB_OFFLINE", "no name server", "no route"])
def test_plainly_offline_the_vectors_are_random_and_the_user_is_told(default_hub, monkeypatch, caplog, how):
    def connect(*arguments, **options):
        if how == "no route":
            raise OSError(errno.ENETUNREACH, "Network is unreachable")
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    if how == "MTL_JAX_OFFLINE":
        default_hub.go_offline()
    elif how == "HF_HUB_OFFLINE":
        monkeypatch.setattr(huggingface_hub.constants, how, True)
    else:
        monkeypatch.setattr(socket, "create_connection", connect)
    assert default_vectors() == "none"
    assert "start at random" in caplog.text
    assert not default_hub.requests
    assert not default_hub.pauses


def test_offline_a_cached_tokenizer_without_weights_gives_no_vectors(default_hub):
    hub.load_tokenizer(ENGLISH)
    default_hub.go_offline()
    assert default_vectors() == "none"


COVID = {"content": "Covid", "normalized": True, "special": False}


@pytest.mark.parametrize("has_json", [False, True])
@pytest.mark.parametrize(
    ("files", "ids"),
    [
        ({"tokenizer_config.json": {"do_lower_case": False}}, [7, 1, 1, 1]),
        ({"tokenizer_config.json": {"do_lower_case": True, "strip_accents": False}}, [5, 1, 1, 1]),
        ({"added_tokens.json": {"zika": 9, "Covid": 8}}, [5, 5, 8, 9]),
        ({"tokenizer_config.json": {"added_tokens_decoder": {"8": COVID}}}, [5, 5, 8, 1]),
        (
            {"tokenizer_config.json": {"added_tokens_decoder": {}}, "added_tokens.json": {"Covid": 8}},
            [5, 5, 1, 1],
        ),
        (
            {
                "added_tokens.json": {"Covid": 8, "zika": 9},
                "tokenizer_config.json": {"additional_special_tokens": ["Covid"]},
            },
            [5, 5, 1, 9],
        ),
    ],
)
def test_casing_and_added_tokens_are_those_of_transformers(folder, files, ids, has_json):
    if has_json:
        hub.load_tokenizer(str(folder)).save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    text = "Read réad COVID zika"
    ours = hub.load_tokenizer(str(folder)).encode(text).ids
    assert ours == [2, *ids, 3]
    transformers = pytest.importorskip("transformers", reason="needs requirements-peers.txt")
    assert ours == transformers.AutoTokenizer.from_pretrained(folder)(text)["input_ids"]


def test_a_generic_tokenizer_keeps_the_casing_of_its_file(folder):
    hub.load_tokenizer(str(folder)).save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": False}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    assert hub.load_tokenizer(str(folder)).encode("Read").ids == [2, 5, 3]


def test_added_tokens_are_downloaded_and_those_without_a_vector_are_left_out(local_hub):
    local_hub.files["config.json"] = b'{"model_type": "bert", "vocab_size": 9}'
    local_hub.files["added_tokens.json"] = b'{"covid": 8, "zika": 9}'
    assert hub.load_tokenizer(NAME).encode("covid zika").ids == [2, 8, 1, 3]
