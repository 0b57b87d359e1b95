"""Writes a run's fine-tuned encoder as a folder that Hugging Face Transformers loads."""

import os
from collections.abc import Sequence

import jax
import numpy as np
import safetensors.numpy

from mtl_jax.data import hub
from mtl_jax.encoders import PretrainedEncoder
from mtl_jax.encoders.sentences import sentence_files
from mtl_jax.errors import UserError, suggest
from mtl_jax.models.base import EMBEDDING
from mtl_jax.models.frozen import FrozenEncoder
from mtl_jax.models.hard_sharing import ENCODER, HardSharing
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.spec import ModelSpec, Stage
from mtl_jax.runs.storage import Store, open_store


def export_encoder(
    run: str | os.PathLike[str] | Store,
    out: str | os.PathLike[str] | Store,
    modules: Sequence[str] = (),
    *,
    step: int | None = None,
    task: str | None = None,
) -> None:
    """Writes the encoder without its heads, with the config and tokenizer of the model that it started from.

    Args:
        run: A run's folder, or an export.
        out: A new or empty folder.
        modules: Your own modules, if the run was trained with any.
        step: The step of the checkpoint to write. By default the best on dev.
        task: The task whose encoder to write, if each has its own.

    Example:
        export_encoder("runs/minilm", "encoder")
        transformers.AutoModel.from_pretrained("encoder")
    """
    folder, spec, stage = _encoder_of(Folder(run, step), modules, task)
    encoder, source, target = spec.encoder, str(spec.config.model.pretrained), open_store(out)
    if not isinstance(encoder, PretrainedEncoder):
        raise UserError(f"{folder.store} has no pretrained encoder to write back. Use --format jax or onnx.")
    if type(stage.model) not in (HardSharing, FrozenEncoder):
        raise UserError(
            f"method {spec.config.method} changes what the encoder's layers compute for each task, which a "
            "Transformers model cannot hold. Use --format jax or onnx, or train with method=hard."
        )
    if names := target.names():
        raise UserError(f"{target} holds other files, such as {names[0]}. Give --out a new or empty folder.")
    params, origins = folder.variables(stage)["params"], encoder.origins()
    # The pooler was never trained here, and Transformers would otherwise draw a random one.
    pooler = hub.load_tensors(source, lambda name: "pooler.dense." in name)
    tensors = {name[name.index("pooler.") :]: tensor for name, tensor in pooler.items()}
    for origin, array in zip(
        *map(jax.tree.leaves, (origins, (params[ENCODER], params[EMBEDDING]))), strict=True
    ):
        tensors |= origin.tensors(np.asarray(array, np.float32))
    original = hub.model_folder(source)
    for path in hub.model_files(original) + (sentence_files(original) if spec.sentences else []):
        if path.parent != original or not (".safetensors" in path.name or path.name == "config.json"):
            target.write(path.relative_to(original).as_posix(), path.read_bytes())
    target.write("model.safetensors", safetensors.numpy.save(tensors, {"format": "pt"}))
    outdated = ("architectures", "torch_dtype", "id2label", "label2id")  # There is no head now.
    config = {key: value for key, value in hub.load_model_config(source).items() if key not in outdated}
    target.write_json("config.json", config | {"dtype": "float32"})  # Last, so that no half-made one loads.


def _encoder_of(run: Folder, modules: Sequence[str], task: str | None) -> tuple[Folder, ModelSpec, Stage]:
    serving = run.serving()
    if task is not None and task not in serving:
        raise UserError(f"{run.store} has no task {task!r}. {suggest(task, serving)}")
    models = {}
    for part in dict.fromkeys([serving[task]] if task else serving.values()):
        folder = (part.members() or [part])[0]
        spec = folder.spec_with(modules)
        for name in [task] if task else [name for name in serving if serving[name] is part]:
            models[part, spec.stage_of(name).index] = folder, spec, spec.stage_of(name)
    if len(models) > 1:
        raise UserError(f"{run.store} has several models. Name the task whose encoder you want with --task.")
    return next(iter(models.values()))
