"""Ways to answer two tasks. Each imports only what it needs, so that its start and memory are its own."""

import sys
from pathlib import Path
from typing import Any


class _Contender:
    """A round answers the lines of a file, in one call or in a call for each."""

    def __init__(self, folder: Path, texts: Path, one_by_one: bool) -> None:
        lines = texts.read_text().splitlines()
        self.calls = [[line] for line in lines[:200]] if one_by_one else [lines]
        self.answer = self.load(folder)

    def load(self, folder: Path) -> Any:
        raise NotImplementedError

    def check(self) -> dict[str, float]:
        self.answer(self.calls[0][:1])
        return {}  # `export` has compared the answers.

    def round(self) -> float:
        return sum(len(self.answer(texts)) for texts in self.calls)


class Run(_Contender):
    def load(self, folder: Path) -> Any:
        import mtl_jax

        mtl_jax.configure()
        return mtl_jax.load(folder).predict_all


class Export(_Contender):
    def load(self, folder: Path) -> Any:
        sys.path.insert(0, str(folder))
        import predictor

        return predictor.load(folder).predict_all


class Transformers(_Contender):
    """Transformers' graph in ONNX Runtime, in batches of 32 texts that are sorted by length."""

    def load(self, folder: Path) -> Any:
        import numpy as np
        import onnxruntime
        import tokenizers

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(folder / "int8.onnx", options)
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.no_padding()

        def answer(texts: list[str]) -> list[Any]:
            rows, answers = sorted((each.ids for each in tokenizer.encode_batch_fast(texts)), key=len), []
            for batch in (rows[start : start + 32] for start in range(0, len(rows), 32)):
                ids = np.array([row + [0] * (len(batch[-1]) - len(row)) for row in batch])
                answers += session.run(None, {"ids": ids, "mask": (ids > 0).astype(np.int64)})[0].tolist()
            return answers

        return answer


def write_transformers_graph(source: str, folder: Path) -> None:
    """Exports the encoder under mean pooling and two heads, and quantises it as ONNX Runtime's guide does."""
    import torch
    import transformers
    from onnxruntime.quantization import QuantType, quantize_dynamic

    class Classifier(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = transformers.AutoModel.from_pretrained(source)
            self.heads = torch.nn.Linear(self.encoder.config.hidden_size, 4)

        def forward(self, ids: Any, mask: Any) -> Any:
            states, real = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state, mask[..., None]
            return self.heads((states * real).sum(1) / real.sum(1)).reshape(-1, 2, 2).softmax(-1)

    folder.mkdir()
    example = (torch.tensor([[101, 7, 102], [101, 102, 0]]), torch.tensor([[1, 1, 1], [1, 1, 0]]))
    axes = {name: {0: "rows", 1: "length"} for name in ("ids", "mask")}
    settings = {"input_names": list(axes), "dynamic_axes": axes, "opset_version": 20, "dynamo": False}
    torch.onnx.export(Classifier().eval(), example, folder / "float32.onnx", **settings)
    quantize_dynamic(
        folder / "float32.onnx", folder / "int8.onnx", per_channel=True, weight_type=QuantType.QInt8
    )
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
