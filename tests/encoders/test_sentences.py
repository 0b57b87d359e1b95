import json

import huggingface_hub
import pytest

import mtl_jax
from mtl_jax.data import hub
from mtl_jax.encoders.sentences import sentence_settings
from mtl_jax.errors import HubError, OfflineError, UserError
from tests.encoders.local_hub import serve_model
from tests.encoders.test_families import write_tiny
from tests.tiny import tiny_config

NAME = "someone/sentences"
PLAIN = {"pooling": "mean", "normalise": False, "prompt": "", "max_length": None, "lowercase": False}
POOLING, MODEL = "1_Pooling/config.json", "config_sentence_transformers.json"


def modules(*kinds):
    paths = ["", *(f"{number}_{kind}" for number, kind in enumerate(kinds[1:], 1))]
    return [
        {"path": path, "type": f"sentence_transformers.models.{kind}"}
        for path, kind in zip(paths, kinds, strict=True)
    ]


FILES = {
    "config.json": {"model_type": "bert"},
    "modules.json": modules("Transformer", "Pooling", "Normalize"),
    POOLING: {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
    "sentence_bert_config.json": {"max_seq_length": 77, "do_lower_case": True},
    "tokenizer_config.json": {"model_max_length": 512},
}
STATED = {"pooling": "cls", "normalise": True, "prompt": "", "max_length": 77, "lowercase": True}
PROMPTS = {"query": "find: ", "classification": "classify: "}


def write(folder, files):
    for name, content in files.items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(json.dumps(content))
    return str(folder)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, {}),
        ({"modules.json": None}, PLAIN),
        ({MODEL: {"model_type": "CrossEncoder"}}, PLAIN),
        ({"modules.json": modules("Transformer", "Pooling")}, {"normalise": False}),
        ({POOLING: {"pooling_mode": "max", "pooling_mode_cls_token": True}}, {"pooling": "max"}),
        ({POOLING: {"pooling_mode": ["max"]}}, {"pooling": "max"}),
        ({POOLING: {"include_prompt": False}}, {"pooling": "mean"}),
        ({MODEL: {"prompts": PROMPTS, "default_prompt_name": "query"}}, {"prompt": "find: "}),
        ({MODEL: {"prompts": PROMPTS, "default_prompt_name": None}}, {"prompt": "classify: "}),
        ({MODEL: {"prompts": {"query": "find: "}}}, {}),
        ({"sentence_bert_config.json": {}}, {"max_length": 512, "lowercase": False}),
        (
            {"sentence_bert_config.json": None, "tokenizer_config.json": {"model_max_length": 1e30}},
            {"max_length": None, "lowercase": False},
        ),
    ],
)
def test_the_settings_are_those_that_the_files_state(tmp_path, files, expected):
    assert sentence_settings(write(tmp_path, FILES | files)) == STATED | expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"modules.json": modules("Transformer", "Pooling", "LSTM")}, "LSTM module"),
        ({"modules.json": modules("Transformer")}, "then Pooling"),
        ({"modules.json": {"not": "a list"}}, "malformed"),
        ({POOLING: None}, "lacks 1_Pooling"),
        ({POOLING: {"pooling_mode_weightedmean_tokens": True}}, "by weightedmean"),
        ({POOLING: {"pooling_mode": ["cls", "mean"]}}, "by cls and mean"),
        ({POOLING: {"include_prompt": False}, MODEL: {"prompts": PROMPTS}}, "include_prompt"),
        ({MODEL: {"truncate_dim": 64}}, "truncate_dim"),
    ],
)
def test_what_the_settings_cannot_express_is_refused(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        sentence_settings(write(tmp_path, FILES | files))


@pytest.mark.parametrize(
    ("folder", "prompt"),
    [
        ("multilingual-e5-base", "query: "),
        ("models--intfloat--e5-small-v2/snapshots/abc123", "query: "),
        ("multilingual-e5-large-instruct", ""),
        ("base5-small", ""),
    ],
)
def test_e5_gets_the_prompt_of_its_card(tmp_path, folder, prompt):
    assert sentence_settings(write(tmp_path / folder, FILES))["prompt"] == prompt


@pytest.fixture
def local_hub(tmp_path, monkeypatch):
    files = {name: json.dumps(content).encode() for name, content in FILES.items()}
    with serve_model(NAME, files, tmp_path, monkeypatch) as state:
        yield state


def test_a_cached_model_gets_the_settings_of_its_own_commit_and_keeps_them(local_hub):
    folder = huggingface_hub.hf_hub_download(NAME, "config.json")
    local_hub.revisions["old"] = local_hub.revisions["main"]
    local_hub.revisions["main"] = ("b" * 40, local_hub.files | {POOLING: b'{"pooling_mode": "max"}'})
    assert sentence_settings(NAME) == STATED
    local_hub.requests.clear()
    assert sentence_settings(NAME) == STATED
    assert not local_hub.requests
    assert huggingface_hub.try_to_load_from_cache(NAME, "config.json") == folder


def test_settings_that_cannot_be_fetched_are_never_taken_for_none(local_hub):
    hub.load_model_config(NAME)
    local_hub.refuse = lambda path: (429, {})
    with pytest.raises(HubError, match=r"modules\.json"):
        sentence_settings(NAME)
    local_hub.go_offline()
    with pytest.raises(OfflineError, match=r"modules\.json"):
        sentence_settings(NAME)


def test_offline_a_model_is_still_known_to_have_no_settings(local_hub):
    del local_hub.files["modules.json"]
    hub.load_model_config(NAME)
    local_hub.go_offline()
    assert sentence_settings(NAME) == PLAIN


def test_the_real_e5_has_its_prompt(real_hub):
    try:
        hub.load_json("intfloat/e5-small-v2", "modules.json")
    except UserError as error:
        pytest.skip(f"needs the hub: {error}")
    expected = PLAIN | {"normalise": True, "prompt": "query: ", "max_length": 512}
    assert sentence_settings("intfloat/e5-small-v2") == expected


@pytest.mark.parametrize(("family", "pooling"), [("electra", "mean"), ("qwen3", "lasttoken")])
def test_dense_modules_give_the_vectors_of_sentence_transformers(tmp_path, family, pooling):
    library = pytest.importorskip("sentence_transformers")
    import torch
    import transformers
    from sentence_transformers.sentence_transformer import modules as parts

    write_tiny(transformers, tmp_path / "encoder", family)
    (tmp_path / "encoder/tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    dense = [parts.Dense(8, 5), parts.Dense(5, 3, bias=False, activation_function=torch.nn.Identity())]
    encoder = parts.Transformer(str(tmp_path / "encoder"))
    theirs = library.SentenceTransformer(
        modules=[encoder, parts.Pooling(8, pooling), *dense, parts.Normalize()]
    )
    theirs.save(str(tmp_path / "model"), create_model_card=False)
    texts = ["a dull read", "good"]
    config = tiny_config("frozen", ("books", "agreement"), model__pretrained=str(tmp_path / "model"))
    mtl_jax.train(config, tmp_path / "run", devices=1)
    model = mtl_jax.load(tmp_path / "run")
    inputs = model.tokenize("books", texts)
    _, ours = model.module.apply(model.variables, inputs["tokens"], inputs["mask"], method="vectors")
    assert ours == pytest.approx(theirs.encode(texts), abs=1e-5)
    assert len(model.predict("agreement", [texts])) == 1
