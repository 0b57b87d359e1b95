"""Each kernel on the device against the CPU's form on the CPU, in values and gradients."""

import traceback
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp

from mtl_jax.layers import agreement
from mtl_jax.system.kernels import Kernels

OURS, CUDNN = Kernels(few_launches=True), Kernels(True, cudnn_lstm=True, cudnn_attention=True)
_FULL, _ROUNDED = 1e-3, 0.05  # The relative error allowed in float32, and in TF32 or bfloat16.


def check(scratch: Path, on_gpu: bool) -> Iterator[tuple[bool | None, str]]:
    lstm, attention = agreement.lstm_probe(64, length=44), agreement.attention_probe()
    cases = [
        ("The stacked scan", lstm, OURS, "highest"),
        ("The stacked scan at the default precision", lstm, OURS, None),
        ("cuDNN's LSTM", lstm, CUDNN, "highest"),
        ("cuDNN's LSTM at the default precision", lstm, CUDNN, None),
        ("cuDNN's LSTM in one direction", agreement.lstm_probe(64, bidirectional=False), CUDNN, "highest"),
        ("cuDNN's LSTM for several towers", agreement.as_towers(lstm), CUDNN, "highest"),
        ("Attention", agreement.attention_probe(dtype=jnp.float32), OURS, "highest"),
        ("cuDNN's attention", attention, CUDNN, None),
        ("cuDNN's causal attention", agreement.attention_probe(32, causal=True), CUDNN, None),
        ("cuDNN's attention for several tasks", agreement.as_tasks(attention), CUDNN, None),
        ("HTAN's generators", agreement.generator_probe(44), OURS, "highest"),
        ("HTAN's activation", agreement.activation_probe(), OURS, "highest"),
        ("The SPDNet", agreement.spd_probe(20), OURS, "highest"),
    ]
    for name, probe, kernels, precision in cases:
        if kernels == CUDNN and not on_gpu:
            yield None, f"skipped {name}: it needs an NVIDIA GPU"
            continue
        try:
            with jax.default_matmul_precision(precision):
                found = probe.run(kernels)
        except Exception:
            yield False, f"{name}: {traceback.format_exc()}"
            continue
        error = agreement.relative_error(found, probe.run(Kernels(), jax.devices("cpu")[0]))
        yield error < (_FULL if precision else _ROUNDED), f"{name}: a relative error of {error:.1e}"
