"""Configs small enough that compiling is nearly all of their cost."""

import json

from mtl_jax.config import Config, TaskConfig, override

TINY = {
    "model.vectors": "none",
    "model.embedding_size": 6,
    "model.hidden_size": 4,
    "model.blocks": 1,
    "data.max_length": 24,
    "data.buckets": 1,
    "train.batch_size": 16,
    "train.max_steps": 12,
    "train.log_every": 4,
    "train.trackers": [],  # TensorBoard's writer imports PyTorch if it can, which takes seconds.
    "train.learning_rate": 1e-2,
    "train.perturbation": 0,
    "auxiliary.treebank.dataset": "synthetic/syntax",
    "auxiliary.chunks.dataset": "synthetic/syntax",
    "auxiliary.weight": 1,
    "auxiliary.ratio": 1,
    "htan.generator_size": 4,
    "htan.basis": 4,
    "htan.spd_every": 2,
}


def tiny_config(method="hard", tasks=("books", "kitchen"), **overrides):
    """Tasks are synthetic sets by name. Write `train__epochs=1` for the key `train.epochs`."""
    config = Config(tasks={name: TaskConfig(dataset=f"synthetic/{name}") for name in tasks})
    changes = {key.replace("__", "."): value for key, value in overrides.items()}
    return override(config, {"method": method} | TINY | changes)


def write_tiny_bert(folder):
    """Two layers of 8 units that read letters. Needs Transformers and PyTorch."""
    import transformers

    letters = "abcdefghijklmnopqrstuvwxyz"
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
    settings = transformers.BertConfig(vocab_size=len(tokens), max_position_embeddings=20, **sizes)
    transformers.set_seed(0)
    transformers.BertModel(settings).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(tokens))
    return folder


def write_word_bert(folder, width=32):
    """Two layers that read the synthetic sets' words. Needs neither Transformers nor PyTorch."""
    import numpy as np
    import safetensors.numpy

    from mtl_jax.data.examples import all_texts
    from mtl_jax.data.synthetic import load_synthetic

    splits = [load_synthetic(name, None).splits["train"] for name in ("books", "kitchen", "brands", "stars")]
    words = sorted({word for text in all_texts(splits) for word in text.lower().split()})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    rows = {"word": len(tokens), "position": 40, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (count, width) for name, count in rows.items()}
    dense = ["attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense"]
    norms = ["embeddings.LayerNorm"]
    for prefix in ("encoder.layer.0", "encoder.layer.1"):
        norms += [f"{prefix}.attention.output.LayerNorm", f"{prefix}.output.LayerNorm"]
        for name in (*dense, "intermediate.dense", "output.dense"):
            shapes |= {f"{prefix}.{name}.weight": (width, width), f"{prefix}.{name}.bias": (width,)}
    random = np.random.default_rng(0)
    tensors = {name: random.normal(0, 1 if "word" in name else 0.1, shape) for name, shape in shapes.items()}
    for name in norms:
        tensors |= {f"{name}.weight": np.ones(width), f"{name}.bias": np.zeros(width)}
    safetensors.numpy.save_file(
        {name: own.astype(np.float32) for name, own in tensors.items()}, folder / "model.safetensors"
    )
    sizes = {
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    settings = {"model_type": "bert", "vocab_size": len(tokens), "max_position_embeddings": 40, **sizes}
    (folder / "config.json").write_text(json.dumps(settings))
    (folder / "vocab.txt").write_text("\n".join(tokens))
    return folder
