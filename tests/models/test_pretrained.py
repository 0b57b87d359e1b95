import functools
import json

import jax
import numpy as np
import pytest
import safetensors.numpy

from mtl_jax.data import hub
from mtl_jax.errors import UserError
from mtl_jax.layers.activation import adaptive_activation
from mtl_jax.layers.generators import ActivationGenerator
from mtl_jax.layers.transformer import Encoder
from mtl_jax.models.pretrained import encoder_shape, load_encoder

SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
ROBERTA = {**SIZES, "type_vocab_size": 1, "layer_norm_eps": 1e-2}
TINY = {
    "bert": SIZES,
    "distilbert": {"dim": 8, "n_layers": 2, "n_heads": 2, "hidden_dim": 12},
    "roberta": ROBERTA,
    "xlm-roberta": ROBERTA,
}


@pytest.fixture(scope="module")
def transformers():
    pytest.importorskip("torch")
    return pytest.importorskip("transformers")


def tiny_model(transformers, family, maker="AutoModel"):
    import torch

    config = transformers.AutoConfig.for_model(
        family, vocab_size=20, max_position_embeddings=9, **TINY[family]
    )
    model = getattr(transformers, maker).from_config(config).eval()
    torch.manual_seed(0)
    for parameter in model.parameters():  # Biases of 0 and scales of 1 would hide a mix-up.
        torch.nn.init.normal_(parameter, std=0.5)
    return model


def their_states(model, ids, segments, mask):
    import torch

    inputs = {"input_ids": np.where(mask, ids, model.config.pad_token_id), "attention_mask": mask}
    if model.config.model_type == "bert":
        inputs["token_type_ids"] = segments
    with torch.no_grad():
        output = model.base_model(**{name: torch.tensor(value) for name, value in inputs.items()})
    return output.last_hidden_state.numpy()[mask]


@functools.partial(jax.jit, static_argnums=0)
def our_states(shape, params, *inputs):
    return Encoder(shape).apply({"params": params}, *inputs)


def assert_same_states(folder, model):
    shape, params, table = load_encoder(str(folder))
    assert shape.max_positions == (7 if "roberta" in model.config.model_type else 9)
    positions = np.arange(shape.max_positions)
    ids = np.random.default_rng(0).integers(2, 20, (3, shape.max_positions))
    segments, mask = (
        (positions >= np.array([[3], [2], [9]])).astype(int),
        positions < np.array([[9], [4], [1]]),
    )
    ours = np.asarray(our_states(shape, params, table[ids], segments, mask))
    np.testing.assert_allclose(ours[mask], their_states(model, ids, segments, mask), atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", TINY)
@pytest.mark.parametrize("maker", ["AutoModel", "AutoModelForMaskedLM"])
def test_hidden_states_equal_those_of_transformers(transformers, tmp_path, family, maker):
    model = tiny_model(transformers, family, maker)
    model.save_pretrained(tmp_path)
    assert_same_states(tmp_path, model)


def test_old_names_of_layer_norms_are_read(transformers, tmp_path):
    model = tiny_model(transformers, "bert")
    model.save_pretrained(tmp_path)
    tensors = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value.numpy()
        for name, value in model.state_dict().items()
    }
    tensors["bert.embeddings.position_ids"] = np.arange(9)[None]
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    assert_same_states(tmp_path, model)


def test_bfloat16_shards_are_read(transformers, tmp_path):
    model = tiny_model(transformers, "bert").bfloat16()
    model.save_pretrained(tmp_path, max_shard_size="1KB")
    assert not (tmp_path / "model.safetensors").exists()
    assert_same_states(tmp_path, model.float())


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        pytest.param("distilbert/distilbert-base-uncased", marks=pytest.mark.long),
        pytest.param("google-bert/bert-base-uncased", marks=pytest.mark.long),
        pytest.param("FacebookAI/roberta-base", marks=pytest.mark.long),
        pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.long),
    ],
)
def test_a_real_model_equals_transformers_and_htan_starts_as_it(transformers, name, real_hub):
    try:
        folder = hub.model_folder(name)
    except UserError as error:
        pytest.skip(f"needs the hub: {error}")
    shape, params, table = load_encoder(name)
    assert shape.max_positions == 512
    tokenizer = hub.load_tokenizer(name)
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch([("A man plays the flute.", "Nobody makes müsic."), "Dull."])
    ids, segments, mask = (
        np.array([getattr(encoding, field) for encoding in encodings])
        for field in ("ids", "type_ids", "attention_mask")
    )
    mask = mask.astype(bool)

    @jax.jit
    def htan(params, vectors):
        tables, _ = ActivationGenerator(shape.layers, 1, ids.shape[1]).init_with_output(jax.random.key(0))

        def activate(hidden, tables):
            return adaptive_activation(hidden[None], tables[0].swapaxes(0, 1), tables[1])[0]

        return Encoder(shape).apply({"params": params}, vectors, segments, mask, None, activate, tables)

    theirs = their_states(transformers.AutoModel.from_pretrained(folder).eval(), ids, segments, mask)
    error = np.abs(np.asarray(htan(params, table[ids]))[mask] - theirs).max()
    print(f"{name}: largest difference {error:.1e}")
    assert error < 1e-4


def write_config(folder, **changes):
    config = {"model_type": "bert", "vocab_size": 20, **SIZES, **changes}
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "'gpt2'.*Choose a BERT"),
        ({"hidden_act": "relu"}, "hidden_act"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"is_decoder": True}, "is_decoder"),
        ({"hidden_size": None}, "hidden_size"),
        ({"num_attention_heads": 3}, "3 heads"),
    ],
)
def test_an_unsupported_config_is_refused(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        encoder_shape(write_config(tmp_path, **changes))


@pytest.mark.parametrize(
    ("name", "message"), [("position", r"\(3, 8\), not \(512, 8\)"), ("word", "is missing")]
)
def test_weights_that_do_not_fit_the_config_are_refused(tmp_path, name, message):
    tensors = {f"embeddings.{name}_embeddings.weight": np.zeros((3, 8))}
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=message):
        load_encoder(write_config(tmp_path))
