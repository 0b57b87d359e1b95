"""What `amazon_minilm` has to beat: `python -m benchmarks.plain_finetuning [--seed N]`.

MiniLM is fine-tuned in PyTorch on the pooled Amazon domains, with one head on the mean of its tokens. Only
the data comes from mtl_jax. The scores go to `scores/`. Needs requirements-peers.txt and the public data.
"""

import argparse
import random
import statistics
import time

import torch
import transformers

from benchmarks.archive import KEPT, pack, unpacked
from benchmarks.peers import DEVICE
from mtl_jax.config import load_config
from mtl_jax.configs._shared import MINILM
from mtl_jax.data.corpus import Corpus
from mtl_jax.runs.folder import RESULTS
from mtl_jax.runs.storage import open_store

EPOCHS, BATCH, RATE, TOKENS = 2, 16, 1e-4, 256
Row = tuple[list[int], int]  # Token ids and a class.


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
        self.encoder = transformers.AutoModel.from_pretrained(MINILM, add_pooling_layer=False)
        self.head = torch.nn.Linear(self.encoder.config.hidden_size, 2)

    def rows(self, corpus: Corpus, split: str, name: str) -> list[Row]:
        """A long text keeps its head and tail."""
        examples, half = corpus.split(split)[name], TOKENS // 2
        texts = self.tokenizer(list(examples.texts), verbose=False).input_ids
        return [
            (ids if len(ids) <= TOKENS else ids[:half] + ids[-half:], corpus.tasks[name].labels.index(label))
            for ids, label in zip(texts, examples.labels or (), strict=True)
        ]

    def forward(self, batch: list[Row]) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits [batch, 2] and the right classes [batch]."""
        padded = self.tokenizer.pad({"input_ids": [ids for ids, _ in batch]}, return_tensors="pt").to(DEVICE)
        states = self.encoder(**padded).last_hidden_state
        mask = padded.attention_mask[..., None]
        logits = self.head((states * mask).sum(1) / mask.sum(1))
        return logits, torch.tensor([label for _, label in batch], device=DEVICE)

    @torch.inference_mode()
    def accuracy(self, rows: list[Row]) -> float:
        self.eval()
        outputs = map(self, _batches(rows))
        return sum(int((logits.argmax(-1) == gold).sum()) for logits, gold in outputs) / len(rows)


def _batches(rows: list[Row]) -> list[list[Row]]:
    """Of texts with similar lengths, and otherwise at random."""
    rows = sorted(rows, key=lambda row: len(row[0]) * random.uniform(0.9, 1.1))
    batches = [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]
    return random.sample(batches, len(batches))


def fine_tune(corpus: Corpus) -> dict[str, dict]:
    """The scores of the best epoch on dev, laid out as a run's."""
    began, model = time.perf_counter(), Classifier().to(DEVICE)
    pooled = [row for name in corpus.tasks for row in model.rows(corpus, "train", name)]
    steps = EPOCHS * len(_batches(pooled))
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    epochs = []
    for _ in range(EPOCHS):
        model.train()
        for batch in _batches(pooled):
            torch.nn.functional.cross_entropy(*model(batch)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        epochs.append(
            {
                split: {n: {"accuracy": model.accuracy(model.rows(corpus, split, n))} for n in corpus.tasks}
                for split in ("dev", "test")
            }
        )
    best = max(epochs, key=lambda scores: statistics.mean(own["accuracy"] for own in scores["dev"].values()))
    return best | {"train": {"seconds": time.perf_counter() - began}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    transformers.set_seed(seed)
    scores = fine_tune(Corpus.load(load_config("amazon")))
    folder = unpacked("plain_finetuning")
    open_store(folder / f"seed{seed}").write_json(RESULTS, scores)
    pack(folder, KEPT / "plain_finetuning")


if __name__ == "__main__":
    main()
