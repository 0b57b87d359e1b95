"""Each pretrained family against Transformers, and through training, prediction and export."""

import functools
import itertools
import json

import flax.linen as nn
import jax
import numpy as np
import pytest
import safetensors.numpy

import mtl_jax
from mtl_jax.config import Config, ModelConfig
from mtl_jax.data import hub
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.encoders import describe_pretrained, pretrained_family
from mtl_jax.errors import UserError
from mtl_jax.runs.export import export
from tests.tiny import tiny_config

SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
MODERN = {"local_attention": 6, "norm_eps": 1e-2, "pad_token_id": 0} | dict.fromkeys(
    ("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 2
)
DEBERTA = {
    "relative_attention": True,
    "position_biased_input": False,
    "share_att_key": True,
    "position_buckets": 16,
}
DEBERTA |= {"norm_rel_ebd": "layer_norm", "pos_att_type": "p2c|c2p", "pooler_hidden_size": 8}
DECODER = {"num_key_value_heads": 1, "pad_token_id": 0, "rms_norm_eps": 1e-2}
STRETCHED = {"rope_type": "llama3", "rope_theta": 30.0, "factor": 8.0, "original_max_position_embeddings": 64}
STRETCHED |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
# Each is a model_type and its settings.
TINY = {
    "mpnet": ("mpnet", {"layer_norm_eps": 1e-2}),
    "electra": ("electra", {"embedding_size": 6}),
    "electra-unprojected": ("electra", {"embedding_size": 8}),
    "camembert": ("camembert", {"type_vocab_size": 1}),
    "modernbert": ("modernbert", MODERN),
    "modernbert-biased": (
        "modernbert",
        MODERN
        | {"norm_bias": True, "attention_bias": True, "mlp_bias": True, "num_hidden_layers": 3}
        | {"global_attn_every_n_layers": 2, "global_rope_theta": 50.0, "local_rope_theta": 3.0},
    ),
    "deberta-v3": ("deberta-v2", DEBERTA),
    "deberta-v2": (
        "deberta-v2",
        DEBERTA | {"conv_kernel_size": 3, "conv_act": "gelu", "max_relative_positions": 50},
    ),
    "llama": ("llama", DECODER | {"attention_bias": True, "mlp_bias": True}),
    "llama-3": ("llama", DECODER | {"rope_parameters": STRETCHED}),
    "qwen3": ("qwen3", DECODER | {"head_dim": 6}),
}
FAMILIES = ["mpnet", "electra", "camembert", "modernbert"]
LETTERS = "abcdefghijklmnopqrstuvwxyz"
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{letter}" for letter in LETTERS)]

LENGTH = 140  # Past MPNet's last bucket of distances, and far past the tiny ModernBERT's window.
IDS = np.random.default_rng(0).integers(2, len(TOKENS), (3, LENGTH))
MASK = np.arange(LENGTH) < np.array([[LENGTH], [20], [1]])
SEGMENTS = (np.arange(LENGTH) >= np.array([[50], [9], [LENGTH]])).astype(int)


@pytest.fixture(scope="module")
def transformers():
    pytest.importorskip("torch", reason="compares with PyTorch")
    return pytest.importorskip("transformers", reason="compares with Transformers")


def write_tiny(transformers, folder, name, maker="AutoModel", **changes):
    import tokenizers
    import torch

    family, settings = TINY[name]
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(TOKENS), max_position_embeddings=LENGTH + 2, **SIZES | settings | changes
    )
    model = getattr(transformers, maker).from_config(config).eval()
    torch.manual_seed(0)
    for parameter in model.parameters():  # Biases of 0 and scales of 1 would hide a mix-up.
        torch.nn.init.normal_(parameter, std=0.5)
    model.save_pretrained(folder)
    vocabulary = {token: index for index, token in enumerate(TOKENS)}
    tokenizers.BertWordPieceTokenizer(vocabulary).save(str(folder / "tokenizer.json"))
    return model


def load(source, **settings):
    """As a run does it, with the sizes read back from JSON."""
    sizes = json.loads(json.dumps(describe_pretrained(str(source))))
    encoder = pretrained_family(sizes.pop("model_type")).build(sizes, ModelConfig(**settings))
    return encoder, *encoder.load(str(source))


def states(encoder, params, vectors, mask, segments):
    return encoder.apply({"params": params}, vectors, mask, segments, 0.0, lambda hidden, _: hidden)


def difference(source, model, ids=IDS, mask=MASK, segments=SEGMENTS):
    """The largest between our last states and theirs."""
    import torch

    inputs = {"input_ids": np.where(mask, ids, model.config.pad_token_id), "attention_mask": mask.astype(int)}
    if model.config.model_type in ("bert", "electra"):
        inputs["token_type_ids"] = segments
    with torch.no_grad():
        theirs = model.base_model(**{name: torch.tensor(value) for name, value in inputs.items()})
    encoder, params, table = load(source)
    ours = jax.jit(functools.partial(states, encoder))(params, table[ids], mask, segments)
    assert np.isfinite(ours).all()
    return np.abs(np.asarray(ours) - theirs.last_hidden_state.numpy())[mask].max()


@pytest.mark.parametrize(
    ("name", "maker"),
    [
        *((name, "AutoModel") for name in TINY),
        *((name, "AutoModelForMaskedLM") for name in FAMILIES),
        ("qwen3", "AutoModelForCausalLM"),
    ],
)
def test_hidden_states_equal_those_of_transformers(transformers, tmp_path, name, maker):
    assert difference(tmp_path, write_tiny(transformers, tmp_path, name, maker)) < 1e-4


def change_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def test_modernberts_older_config_gives_the_same_encoder(transformers, tmp_path):
    write_tiny(transformers, tmp_path, "modernbert-biased")
    newer = describe_pretrained(str(tmp_path))
    older = {"global_attn_every_n_layers": 2, "global_rope_theta": 50.0, "local_rope_theta": 3.0}
    change_config(tmp_path, layer_types=None, rope_parameters=None, **older)
    assert describe_pretrained(str(tmp_path)) == newer


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("mpnet", {"relative_attention_num_buckets": 64}, "relative_attention_num_buckets"),
        ("modernbert", {"hidden_activation": "silu"}, "silu"),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "yarn"),
        ("modernbert", {"rope_scaling": {"factor": 2}}, "rope_scaling"),
        ("modernbert", {"layer_types": ["full_attention"]}, "each of its 2 layers"),
        ("deberta", {}, "'deberta'.*MPNet or ModernBERT"),
        ("deberta-v2", {}, "relative_attention"),
        ("llama", {"rope_scaling": {"type": "yarn"}}, "yarn"),
    ],
)
def test_a_setting_that_we_do_not_compute_is_refused(tmp_path, family, changes, message):
    config = {"model_type": family, "vocab_size": 9, **SIZES, **changes}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        describe_pretrained(str(tmp_path))


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("mpnet", {"relative_positions": 2}),
        ("electra", {}),
        ("camembert", {}),
        ("modernbert", {"final_norm": 0}),
    ],
)
def test_the_names_and_sizes_that_adapters_and_layer_decay_rely_on(transformers, tmp_path, name, others):
    write_tiny(transformers, tmp_path, name)
    sizes = {"width": 8, "layers": 2, "inner_size": 12, "vocab_size": len(TOKENS)}
    sizes["max_positions"] = LENGTH if name in ("mpnet", "camembert") else LENGTH + 2
    assert sizes.items() <= describe_pretrained(str(tmp_path)).items()
    encoder, params, table = load(tmp_path, remat=True)
    expected = {"input": 2, "layer_0": 1, "layer_1": 0} | others
    assert {entry: encoder.layers_above(entry) for entry in params} == expected

    calls = {}

    def watch(call, args, kwargs, context):
        result = call(*args, **kwargs)
        if context.module.name == "query_key_value":
            calls[context.module.path[0]] = (args[0].shape[-1], result.shape[-1])
        return result

    def initial_params():
        return encoder.init(jax.random.key(0), table[IDS], MASK, SEGMENTS, 0.0, lambda hidden, _: hidden)

    with nn.intercept_methods(watch):
        made = jax.eval_shape(initial_params)["params"]
    assert calls == {"layer_0": (8, 24), "layer_1": (8, 24)}
    assert jax.tree.map(lambda leaf: leaf.shape, made) == jax.tree.map(np.shape, params)


def test_the_sizes_that_an_earlier_release_kept_build_the_same_encoder(tmp_path):
    kept = {"vocab_size": 9, "width": 8, "layers": 2, "heads": 2, "inner_size": 12, "max_positions": 512}
    kept |= {"position_offset": 0, "segment_types": 2, "epsilon": 1e-12}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert", "vocab_size": 9, **SIZES}))
    bert = pretrained_family("bert")
    assert (
        bert.build(kept, ModelConfig()).shape == bert.build(bert.describe(str(tmp_path)), ModelConfig()).shape
    )


@pytest.mark.parametrize("name", ["mpnet", "electra", "modernbert"])
def test_one_export_serves_any_length(transformers, tmp_path, name):
    write_tiny(transformers, tmp_path, name)
    encoder, params, table = load(tmp_path)
    function = jax.jit(functools.partial(states, encoder, jax.device_put(params)))
    shape = jax.export.symbolic_shape("rows, length", constraints=[f"length <= {LENGTH}"])
    exported = jax.export.export(function)(
        jax.ShapeDtypeStruct((*shape, table.shape[1]), np.float32),
        jax.ShapeDtypeStruct(shape, bool),
        jax.ShapeDtypeStruct(shape, np.int32),
    )
    inputs = table[IDS[:, :30]], MASK[:, :30], SEGMENTS[:, :30]
    np.testing.assert_allclose(exported.call(*inputs), function(*inputs), atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("name", ["mpnet", "electra", "modernbert"])
def test_remat_changes_no_gradient_and_bfloat16_changes_it_little(transformers, tmp_path, name):
    write_tiny(transformers, tmp_path, name)
    weights = np.random.default_rng(1).normal(size=(*MASK.shape, 8)) * MASK[..., None]

    def gradient(**settings):
        encoder, params, table = load(tmp_path, **settings)
        found = jax.jit(
            jax.grad(lambda own: (states(encoder, own, table[IDS], MASK, SEGMENTS) * weights).sum())
        )
        leaves = jax.tree.leaves(found(params))
        assert all(np.any(leaf) for leaf in leaves)
        return np.concatenate([np.ravel(leaf) for leaf in leaves])

    exact = gradient()
    assert np.linalg.norm(gradient(remat=True) - exact) / np.linalg.norm(exact) < 1e-5
    assert 1e-4 < np.linalg.norm(gradient(dtype="bfloat16") - exact) / np.linalg.norm(exact) < 0.1


@pytest.mark.long
@pytest.mark.parametrize(("name", "method"), list(zip(FAMILIES, itertools.cycle(["hard", "htan-spd"]))))
def test_a_family_trains_predicts_and_exports(transformers, tmp_path, name, method):
    settings = {"model__remat": True, "model__dtype": "bfloat16"} if method == "hard" else {}
    write_tiny(transformers, tmp_path / "encoder", name)
    settings = settings | {"model__pretrained": str(tmp_path / "encoder"), "train__max_steps": 4}
    mtl_jax.train(tiny_config(method, ("agreement", "books"), **settings), tmp_path / "run", devices=1)
    (tmp_path / "encoder").rename(tmp_path / "gone")
    text = "a dull read"
    (row,) = mtl_jax.load(tmp_path / "run").predict("books", [text])

    export(tmp_path / "run", tmp_path / "export")
    task = json.loads((tmp_path / "export/functions.json").read_text())["tasks"]["books"]
    assert task["inputs"]["tokens"]["shape"] == ["rows", "windows", "length"]
    function = jax.export.deserialize(bytearray((tmp_path / "export" / task["function"]).read_bytes()))
    weights = safetensors.numpy.load_file(tmp_path / "export" / task["weights"])
    tokens = np.array([[hub.load_tokenizer(str(tmp_path / "gone")).encode(text).ids]], np.int32)
    outputs = function.call(weights, {"tokens": tokens, "marks": 0 * tokens, "mask": tokens > 0})
    tolerance = 1e-2 if "model__dtype" in settings else 1e-5
    np.testing.assert_allclose(
        outputs["probabilities"][0], list(row["probabilities"].values()), atol=tolerance
    )
    trained = next(own for key, own in weights.items() if key.endswith("layer_0/query_key_value/kernel"))
    assert np.abs(trained - load(tmp_path / "gone")[1]["layer_0"]["query_key_value"]["kernel"]).max() > 1e-3


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("deberta-v2", "lora"),
        ("deberta-v3", "taan"),
        ("qwen3", "lora"),
        ("llama", "htan"),
        ("qwen3", "frozen"),
        ("deberta-v3", "frozen"),
    ],
)
def test_a_further_family_learns_under_a_method(transformers, tmp_path, name, method):
    write_tiny(transformers, tmp_path / "encoder", name, hidden_size=32)
    settings = {
        "model__pretrained": str(tmp_path / "encoder"),
        "train__max_steps": 60,
        "data__max_length": 60,
    }
    texts = [f"{first} {second} {last}" for first in LETTERS[:12] for second in LETTERS[:12] for last in "az"]
    table = {"text": texts, "label": ["early" if text[-1] == "a" else "late" for text in texts]}
    tasks = Config(tasks={"books": {"train": table, "text": "text"}}).tasks
    config = tiny_config(method, **settings).model_copy(update={"tasks": tasks})
    assert mtl_jax.train(config, tmp_path / "run", devices=1)["test"]["books"]["accuracy"] > 0.8


@pytest.mark.parametrize("name", ["deberta-v2", "qwen3"])
def test_weights_go_back_to_their_tensors(transformers, tmp_path, name):
    theirs = write_tiny(transformers, tmp_path, name).state_dict()
    encoder, *weights = load(tmp_path)
    pairs = zip(*map(jax.tree.leaves, (encoder.origins(), weights)), strict=True)
    ours = {name: tensor for origin, array in pairs for name, tensor in origin.tensors(array).items()}
    assert ours.keys() == theirs.keys()
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)


# Longer than ModernBERT's window. One sentence repeated would not do: on that, ModernBERT magnifies rounding
# until Transformers' own two kinds of attention differ by more than 1e-4.
STORY = (
    "A man plays the flute by the river while his dog sleeps under a willow. Barges pass on their way to "
    "the coast, heavy with gravel and timber, and their crews wave without slowing. At noon the baker's "
    "daughter crosses the bridge with two baskets, leaves a loaf on the bench, and hurries back before the "
    "ovens cool. Nobody remembers when he first came, though the postman says that it was in the year of "
    "the great flood, when the school stood empty for eleven weeks. In winter he mends clocks in a room "
    "above the chemist's shop, and charges less than he should. Visitors sometimes ask for a tune that they "
    "know; he listens politely, nods, and then plays something else altogether, which they hum all the way "
    "to the station."
)


@pytest.mark.long
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "intfloat/e5-small-v2",
        "answerdotai/ModernBERT-base",
        "google/electra-small-discriminator",
        "almanach/camembert-base",
    ],
)
def test_a_real_model_tokenises_and_encodes_as_in_transformers(transformers, name, real_hub):
    try:
        hub.model_folder(name)
    except UserError as error:
        pytest.skip(f"needs the hub: {error}")
    theirs, ours = transformers.AutoTokenizer.from_pretrained(name), Tokenizer(hub.load_tokenizer(name))
    texts = [
        "Dull.",
        "Où est l'hôtel ?  Ça va!",
        "東京は晴れです。",
        "Привет, мир 🙂",
        "It's 3.5% off\ntoday",
    ]
    for text in texts:
        assert ours.encode([text])[0].tolist() == theirs(text, add_special_tokens=False)["input_ids"]
    pair = (STORY, "Nobody makes müsic.")
    first, second = (ours.encode([text])[0].tolist() for text in pair)
    prefix, middle, suffix = ours.frame
    assert prefix + first + middle + second + suffix == theirs(*pair)["input_ids"]

    batch = theirs([pair, *((text, "Yes.") for text in texts[:2])], padding=True)
    ids, mask = np.array(batch["input_ids"]), np.array(batch["attention_mask"], bool)
    segments = np.array(batch.get("token_type_ids", 0 * ids))
    reference = transformers.AutoModel.from_pretrained(name).eval()
    if reference.config.model_type == "modernbert":  # Its large states round badly in float32.
        reference = reference.double()
    error = difference(name, reference, ids, mask, segments)
    print(f"{name}: largest difference {error:.1e} over {ids.shape[1]} tokens")
    assert error < 1e-4


@pytest.mark.long
def test_a_real_decoder_tokenises_and_encodes_as_in_transformers(transformers, real_hub):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    texts = [STORY, "Où est l'hôtel ?  It's 3.5% off 🙂"]
    theirs, ours = transformers.AutoTokenizer.from_pretrained(name), Tokenizer(hub.load_tokenizer(name))
    assert [ours.encode([text])[0].tolist() for text in texts] == theirs(texts)["input_ids"]
    batch = theirs(texts, padding=True, padding_side="right")
    ids, mask = np.array(batch["input_ids"]), np.array(batch["attention_mask"], bool)
    error = difference(
        name, transformers.AutoModel.from_pretrained(name, dtype="float32").eval(), ids, mask, 0 * ids
    )
    print(f"{name}: largest difference {error:.1e} over {ids.shape[1]} tokens")
    # Its states reach 43 after 30 layers, and XLA's long sums round 2.5 times as much as PyTorch's.
    assert error < 2e-4
