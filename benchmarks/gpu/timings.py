"""Our training steps beside PyTorch's on one GPU, by the method of `benchmarks.speed`, on random words."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.contest import contest
from benchmarks.inputs import VOCABULARY
from benchmarks.speed import OURS, PEERS, in_each_dtype
from mtl_jax.config import Config, load_config

Lines = Iterator[tuple[bool | None, str]]
_ROUNDS = 5
# The peers have neither a perturbation nor word shapes.
_COMMON = {"data.buckets": 1, "train.perturbation": 0, "model.word_shapes": False}


def shared_private(scratch: Path, on_gpu: bool) -> Lines:
    return _towers("shared-private", scratch, on_gpu)


def abc(scratch: Path, on_gpu: bool) -> Lines:
    return _towers("ABC", scratch, on_gpu)


def bert_bfloat16(scratch: Path, on_gpu: bool) -> Lines:
    return _bert("bfloat16", scratch, on_gpu)


def bert_float32(scratch: Path, on_gpu: bool) -> Lines:
    return _bert("float32", scratch, on_gpu)


def _towers(method: str, scratch: Path, on_gpu: bool) -> Lines:
    tasks, width, size, words = (6, 300, 100, 256) if on_gpu else (2, 8, 4, 12)
    keys: dict[str, Any] = {"method": method, "model.vectors": "none", "data.max_length": words}
    keys |= {"model.embedding_size": width, "model.hidden_size": size}
    keys |= {f"auxiliary.{data}.dataset": "synthetic/syntax" for data in ("treebank", "chunks")}
    peers = {"PyTorch packed": (PEERS + "Towers", (scratch / method, "packed"))}
    peers |= in_each_dtype("PyTorch tuned", "Towers", scratch / method, "tuned")
    return _against(_config(tasks, keys), words, scratch / method, peers, on_gpu)


def _bert(dtype: str, scratch: Path, on_gpu: bool) -> Lines:
    if not (folder := scratch / "bert").exists():
        _write_bert(folder, on_gpu)
    words = 126 if on_gpu else 10  # [CLS] and [SEP] make two more.
    config = _config(2, {"model.pretrained": str(folder), "model.dtype": dtype, "data.max_length": words})
    peers: dict[str, tuple[str, tuple]] = {"Transformers": (PEERS + "Transformer", (scratch / dtype, dtype))}
    return _against(config, words, scratch / dtype, peers, on_gpu)


def _write_bert(folder: Path, full_size: bool) -> None:
    """BERT-base's sizes, with random weights."""
    import transformers

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *VOCABULARY]
    toy = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    settings = transformers.BertConfig(vocab_size=len(tokens), **{} if full_size else toy)
    transformers.BertModel(settings).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(tokens))


def _config(tasks: int, keys: dict[str, Any]) -> Config:
    sources = {f"tasks.task{number}.dataset": "synthetic/books" for number in range(tasks)}
    return load_config(None, sources | _COMMON | keys)


def _against(config: Config, words: int, handover: Path, peers: dict[str, Any], on_gpu: bool) -> Lines:
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    entries = {"ours": (OURS + "Training", (config, handover, "ours", words))} | peers
    results = contest(entries, _ROUNDS if on_gpu else 1, 2e-2 if config.model.dtype == "bfloat16" else 5e-3)
    ours = results.pop("ours")
    yield True, "PyTorch computes our loss from our weights"
    if not on_gpu:
        yield None, "skipped the timing: these are toy sizes on a CPU"
        return
    kernel = "cuDNN" if ours.check.get("with cuDNN") else "our own kernels"
    for name, peer in results.items():
        rates = f"{ours.rate:,.0f} tokens/s with {kernel}, and {name} {peer.rate:,.0f}"
        yield None, f"{rates}: {ours.times_faster_than(peer)} its speed"
