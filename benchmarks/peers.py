"""The same models in PyTorch, with exactly sorted batches, fused Adam that skips idle towers, and no JAX.

On a GPU `nn.LSTM` is cuDNN's.
"""

import pickle
import random
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from benchmarks.inputs import evenly, layer_inputs
from mtl_jax.data.batches import task_batch
from mtl_jax.system.heap import HEAP

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HEAP.keep_freed_memory()  # The allocator settings help PyTorch too.
torch.set_flush_denormal(True)  # As XLA does.
torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")  # TF32, as XLA has it.


def tensor(array: Any) -> torch.Tensor:
    return torch.tensor(np.ascontiguousarray(array), device=DEVICE)


def wait() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


class BiLSTM(nn.Module):
    """`packed` is the usual form. `tuned` is two one-way layers on padded rows, flipped by length."""

    def __init__(self, weights: dict[str, np.ndarray], form: str) -> None:
        super().__init__()
        width, size, self.packed = (
            len(weights["forward_input"]),
            len(weights["forward_recurrent"]),
            form == "packed",
        )
        layers = [
            nn.LSTM(width, size, batch_first=True, bidirectional=self.packed) for _ in range(2 - self.packed)
        ]
        for name, layer, suffix in (
            ("forward", layers[0], ""),
            ("reverse", layers[-1], "_reverse" * self.packed),
        ):
            bias = weights[f"{name}_bias"]
            values = (weights[f"{name}_input"].T, weights[f"{name}_recurrent"].T, bias, 0 * bias)
            for target, value in zip(("weight_ih", "weight_hh", "bias_ih", "bias_hh"), values, strict=True):
                getattr(layer, f"{target}_l0{suffix}").data.copy_(tensor(value))
        self.layers = nn.ModuleList(layers).to(DEVICE)

    def forward(self, inputs: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        lengths, length = mask.sum(1), inputs.shape[1]
        if self.packed:
            packed = nn.utils.rnn.pack_padded_sequence(inputs, lengths.cpu(), True, enforce_sorted=False)
            return nn.utils.rnn.pad_packed_sequence(self.layers[0](packed)[0], True, total_length=length)[0]
        places = torch.arange(length, device=DEVICE)
        order = torch.where(mask, lengths[:, None] - 1 - places, places)
        order = (order + length * torch.arange(len(mask), device=DEVICE)[:, None]).flatten()

        def flip(rows: torch.Tensor) -> torch.Tensor:
            return rows.flatten(0, 1).index_select(0, order).view(rows.shape)

        return (
            torch.cat([self.layers[0](inputs)[0], flip(self.layers[1](flip(inputs))[0])], -1)
            * mask[..., None]
        )


class Layer:
    def __init__(self, shape: tuple[int, ...], form: str) -> None:
        weights, inputs, lengths = layer_inputs(shape)
        self.layer, self.inputs = BiLSTM(weights, form), tensor(inputs).requires_grad_()
        self.mask = tensor(np.arange(shape[1]) < lengths[:, None])

    def once(self) -> tuple[torch.Tensor, torch.Tensor]:
        loss = (self.layer(self.inputs, self.mask) ** 2).sum()
        return loss.detach(), torch.autograd.grad(loss, [self.inputs, *self.layer.parameters()])[0]

    def check(self) -> dict[str, float]:
        loss, d_inputs = self.once()
        return {"loss": float(loss), "gradient": float(d_inputs.abs().sum())}

    def round(self) -> float:
        for _ in range(5):
            self.once()
        wait()
        return 5


def pool(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    mean = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    return torch.cat([mean, states.masked_fill(~mask[..., None], -1e9).max(1).values], -1)


class Training(nn.Module):
    """What the peers' models share: the data, the heads and the optimiser. They train in `dtype`."""

    def __init__(self, handover: Path, dtype: str = "float32") -> None:
        super().__init__()
        shared = pickle.loads(handover.read_bytes())
        self.config, self.layout, self.rows = shared["config"], shared["layout"], shared["rows"]
        self.weights, self.texts, self.made = shared["params"], shared["texts"], nn.ModuleDict()
        self.in_bfloat16 = dtype == "bfloat16"
        self.steps: list[tuple[tuple[str, np.ndarray], ...]] = []  # Each step's batches.
        for names in self.layout.tasks_by_group.values():
            count = sum(name in names for name in shared["tasks"])
            if self.config.train.schedule == "all":  # Short batches meet short ones.
                self.steps += zip(*(self.some_batches([name], count) for name in names), strict=True)
            else:
                self.steps += [(batch,) for batch in self.some_batches(names, count)]
        self.optimizer: Any = None

    def some_batches(self, names: list[str], count: int) -> list[tuple[str, np.ndarray]]:
        size = self.config.train.batch_size
        batches = [
            (name, rows)
            for name in names
            for rows in np.array_split(np.argsort(self.rows[name].longest), -(-len(self.rows[name]) // size))
        ]
        return evenly(batches, [self.rows[name].lengths[rows].sum() for name, rows in batches], count)

    def part(self, path: str, form: str = "") -> Any:
        """The module for the parameters at `path`, made on first use."""
        if (key := path.replace(".", " ")) not in self.made:
            weights = self.weights
            for name in path.split("/"):
                weights = weights[name]
            arrays = {name: array for name, array in weights.items() if not isinstance(array, dict)}
            if "forward_input" in arrays:
                self.made[key] = BiLSTM(arrays, form)
            else:
                self.made[key] = nn.ParameterDict({name: tensor(array) for name, array in arrays.items()})
        return self.made[key]

    def dense(self, path: str, inputs: torch.Tensor) -> torch.Tensor:
        part = self.part(path)
        return functional.linear(inputs, part["kernel"].T, part.get("bias"))

    def drop(self, values: torch.Tensor) -> torch.Tensor:
        return functional.dropout(values, self.config.model.dropout, self.training)

    def head_loss(self, name: str, inputs: torch.Tensor, batch: Any) -> torch.Tensor:
        task, before = self.layout.tasks[name], self.layout.names[: self.layout.indices[name]]
        if "label_embedding" in self.weights and not task.level:
            start = sum(len(self.layout.tasks[other].labels) for other in before)
            logits, labels = (
                self.dense("label_embedding", inputs / len(self.layout.main)),
                batch.labels + start,
            )
            own, head_start = len(task.labels), torch.zeros(logits.shape[-1], device=DEVICE)
            head_start[start : start + own] = np.log(99 * (len(head_start) - own) / own)
            logits = logits + head_start + self.part(f"tasks/{name}")["label_offset"]
        else:
            logits, labels = self.dense(f"tasks/{name}/head", inputs), batch.labels
        if not task.labels:
            return functional.mse_loss(logits[:, 0], labels)
        losses = functional.cross_entropy(logits.flatten(0, -2), labels.flatten().long(), reduction="none")
        return losses @ batch.label_weights.flatten()

    def loss(self, name: str, rows: np.ndarray) -> torch.Tensor:
        length = int(self.rows[name].longest[rows].max())
        batch = task_batch(self.layout.tasks[name], 0, self.rows[name], rows, len(rows), length)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=self.in_bfloat16 and self.training):
            return self(name, jax.tree.map(tensor, batch))

    def check(self) -> dict[str, float]:
        self.eval()
        with torch.no_grad():
            losses = {name: float(self.loss(name, np.arange(4))) for name in self.layout.names}
        self.train()
        del self.weights["embedding"]
        self.optimizer = torch.optim.AdamW(self.parameters(), self.config.train.learning_rate, fused=True)
        return {names[-1]: losses[names[-1]] for names in self.layout.tasks_by_group.values()}

    def round(self) -> float:
        for batches in self.steps:
            self.optimizer.zero_grad(set_to_none=True)
            for name, rows in batches:  # Each is padded to its own longest text.
                self.loss(name, rows).backward()
            nn.utils.clip_grad_norm_(self.parameters(), self.config.train.clip_norm, foreach=True)
            self.optimizer.step()
        wait()
        return sum(int(self.rows[name].lengths[rows].sum()) for step in self.steps for name, rows in step)


class Towers(Training):
    """`shared-private` on any sentence-level tasks, and ABC on classification of single texts."""

    def __init__(self, handover: Path, form: str, dtype: str = "float32") -> None:
        super().__init__(handover, dtype)
        self.form, self.table = form, nn.Parameter(tensor(self.weights["embedding"]))

    def forward(self, name: str, batch: Any) -> torch.Tensor:
        task = self.layout.tasks[name]
        tokens, mask = batch.tokens.flatten(0, -2), batch.mask.flatten(0, -2)
        kept = functional.dropout(mask[..., None].float(), self.config.model.word_dropout, self.training)
        embedded = functional.embedding(tokens, self.table) * kept
        if task.word_level:
            embedded = embedded + self.dense(
                "marks", functional.one_hot(batch.marks.long(), 4)[..., 1:].float()
            )
        layers = [self.drop(embedded)]
        for level in range(1, (task.level or 3) + 1):
            layers.append(
                self.drop(self.part(f"shared_{level}", form=self.form)(torch.cat(layers, -1), mask))
            )
        if task.level:
            return (
                self.parser_loss(layers[-1], batch)
                if task.level == 3
                else self.head_loss(name, layers[-1], batch)
            )

        words, borrowed = self.tower(task, layers, mask), 0
        for other in self.layout.main if "word_gate" in self.weights["tasks"][name] else ():
            if other != name:
                theirs = self.tower(self.layout.tasks[other], layers, mask)
                words = words + self.dense(f"tasks/{other}/word_gate", theirs).sigmoid() * theirs
                pooled = pool(theirs, mask)
                borrowed = borrowed + self.dense(f"tasks/{other}/pooled_gate", pooled).sigmoid() * pooled
        pooled = pool(words, mask) + borrowed
        if task.pair:
            first, second = pooled[0::2], pooled[1::2]
            compared = torch.cat([first, second, (first - second).abs(), first * second], -1)
            pooled = self.dense(f"tasks/{name}/pair", compared).tanh()
        return self.head_loss(name, self.drop(pooled), batch)

    def tower(self, task: Any, layers: list[torch.Tensor], mask: torch.Tensor) -> torch.Tensor:
        path = f"tasks/{task.name}/tower"
        private = self.part(f"{path}/private", self.form)(layers[0], mask)
        if task.pair:
            partners = torch.arange(len(mask), device=DEVICE) ^ 1
            others = private[partners]
            aligned = (private @ others.mT).masked_fill(~mask[partners][:, None], -1e9).softmax(-1) @ others
            merged = self.dense(
                f"{path}/merge", torch.cat([private, aligned, private - aligned, private * aligned], -1)
            )
            private = self.part(f"{path}/compose", self.form)(self.drop(merged.relu()), mask)
        return self.part(f"{path}/task", self.form)(torch.cat([self.drop(private), *layers[1:]], -1), mask)

    def parser_loss(self, states: torch.Tensor, batch: Any) -> torch.Tensor:
        forms, heads = self.part("tasks/parse/head"), batch.targets["heads"].long()
        candidates = torch.cat([forms["root"].expand(len(states), -1, -1), states], 1)

        def view(name: str, inputs: torch.Tensor) -> torch.Tensor:
            hidden = functional.leaky_relu(self.dense(f"tasks/parse/head/{name}", inputs), 0.1)
            return functional.pad(hidden, (0, 1), value=1.0)

        arcs = view("arc_dependent", states) @ forms["arc_form"] @ view("arc_head", candidates).mT
        itself = torch.eye(arcs.shape[2], device=DEVICE, dtype=torch.bool)[1:]
        arcs = arcs.masked_fill(itself | ~functional.pad(batch.starts, (1, 0), value=True)[:, None], -1e9)
        governors = view("relation_head", candidates).take_along_dim(heads[..., None], 1)
        dependents = torch.einsum("bia,arc->birc", view("relation_dependent", states), forms["relation_form"])
        relations = (dependents * governors[:, :, None]).sum(-1)
        losses = functional.cross_entropy(arcs.mT, heads, reduction="none")
        losses = losses + functional.cross_entropy(relations.mT, batch.labels.long(), reduction="none")
        return (losses * batch.label_weights).sum()


def whole_run(handover: str, dtype: str) -> None:
    """Trains as the command does: after each epoch it scores dev and saves, and at the end it scores test."""
    model, held_out = (
        Towers(Path(handover), "tuned", dtype),
        pickle.loads(Path(f"{handover}.held_out").read_bytes()),
    )
    model.check()
    training, size = model.rows, model.config.train.batch_size

    def batches() -> list[tuple[tuple[str, np.ndarray], ...]]:
        return [
            ((name, chosen),)
            for name, rows in model.rows.items()
            for chosen in np.array_split(np.argsort(rows.longest), -(-len(rows) // size))
        ]

    def score(split: str) -> float:
        model.eval().rows = held_out[split]
        with torch.inference_mode():
            return sum(float(model.loss(*batch)) for (batch,) in batches())

    for _ in range(model.config.train.epochs):
        model.train().rows = training
        model.steps = random.sample(steps := batches(), len(steps))
        model.round()
        score("dev")
        torch.save([model.state_dict(), model.optimizer.state_dict()], f"{handover}.checkpoint")
    score("test")


class Transformer(Training):
    """`hard` on a pretrained encoder, with Hugging Face Transformers."""

    def __init__(self, handover: Path, dtype: str = "float32") -> None:
        import transformers

        super().__init__(handover, dtype)
        del self.weights["encoder"]
        model = self.config.model
        self.encoder = transformers.AutoModel.from_pretrained(
            self.config.model.pretrained,
            add_pooling_layer=False,
            attention_probs_dropout_prob=model.dropout
            if model.attention_dropout is None
            else model.attention_dropout,
        )
        self.encoder.to(DEVICE)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.config.model.pretrained)

    def pooled(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return pool(self.encoder(tokens, mask).last_hidden_state.float(), mask)

    def forward(self, name: str, batch: Any) -> torch.Tensor:
        return self.head_loss(name, self.drop(self.pooled(batch.tokens, batch.mask)), batch)


class Prediction(Transformer):
    def predict(self, texts: list[str]) -> torch.Tensor:
        rows = sorted(
            self.tokenizer(texts, truncation=True, max_length=self.config.data.max_length + 2).input_ids,
            key=len,
        )
        outputs = []
        with torch.inference_mode():
            for start in range(0, len(rows), 16):
                padded = self.tokenizer.pad({"input_ids": rows[start : start + 16]}, return_tensors="pt").to(
                    DEVICE
                )
                pooled = self.pooled(padded.input_ids, padded.attention_mask.bool())
                outputs.append(self.dense(f"tasks/{self.layout.main[0]}/head", pooled).softmax(-1).cpu())
        return torch.cat(outputs)

    def check(self) -> dict[str, float]:
        self.eval()
        return {"probability": float(self.predict([min(self.texts, key=len)]).max())}

    def round(self) -> float:
        return len(self.predict(self.texts))
