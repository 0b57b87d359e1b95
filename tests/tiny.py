"""Configs small enough that compiling is nearly all of their cost."""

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
