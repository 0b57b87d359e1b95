"""How a pretrained model makes one vector of a text, read from the files of sentence-transformers."""

import re
from pathlib import Path, PurePosixPath
from typing import Any

from mtl_jax.data import hub
from mtl_jax.errors import UserError

_MODULES, _MODEL, _TOKENIZER = "modules.json", "config_sentence_transformers.json", "tokenizer_config.json"
# The encoder's settings. Early releases named the file after its family.
_ENCODER = [
    f"sentence_{name}_config.json" for name in ("bert", "roberta", "distilbert", "camembert", "xlm-roberta")
]
_OLD_POOLING_KEYS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
# E5 was trained with a prompt that only its cards state. This finds its id, a clone, or its cached folder.
_E5 = re.compile(
    r"(/|/models--intfloat--)(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?"
    r"(@.+|/snapshots/\w+)?$"
)
_VECTOR = "sentence_embedding"
_DECODERS = ("llama", "qwen3")
_NO_LIMIT = 10**6  # A tokenizer without a limit is saved with a huge one.
_CURE = "Choose a model that only pools and normalises, such as sentence-transformers/all-MiniLM-L6-v2."


def sentence_settings(source: str) -> dict[str, Any]:
    """Returns `pooling`, `normalise`, `prompt`, `max_length`, `lowercase` and any `dense`, as JSON.

    `max_length` counts the special tokens and the prompt. None leaves the encoder's own limit. `dense` has
    the outputs of each Dense module, whether it has a bias, and whether it ends in a tanh.
    """
    settings = {"pooling": "mean", "normalise": False, "prompt": "", "max_length": None, "lowercase": False}
    if hub.load_model_config(source).get("model_type") in _DECODERS:
        settings["pooling"] = "lasttoken"
    if _is_e5(source):
        settings["prompt"] = "query: "
    try:
        return settings | _stated_settings(source, settings["prompt"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"The sentence-transformers files of {source} are malformed ({error!r}). Copy or download "
            "them again."
        ) from error


def sentence_files(folder: Path) -> list[Path]:
    """Returns the files in a model's folder that `sentence_settings` may read."""
    patterns = [_MODULES, _MODEL, "*_Pooling/config.json", *_ENCODER, *(f"*/{file}" for file in _ENCODER)]
    patterns += ["*_Dense/config.json", f"*_Dense/{hub.WEIGHTS}"]
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def _is_e5(source: str) -> bool:
    folder = Path(source).expanduser()
    if folder.is_dir():
        return bool(_E5.search(folder.absolute().as_posix()))
    return source.startswith("intfloat/") and bool(_E5.search(source))


def _stated_settings(source: str, prompt: Any) -> dict[str, Any]:
    if (modules := hub.load_json(source, _MODULES)) is None:
        return {}
    model = hub.load_json(source, _MODEL) or {}
    # The modules of a cross-encoder or a sparse model make no sentence vector, and are passed over.
    if model.get("model_type", "SentenceTransformer") != "SentenceTransformer":
        return {}
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    _check_modules(source, kinds)
    if model.get("truncate_dim"):
        raise UserError(f"{source} cuts its vectors short with truncate_dim, which is not supported. {_CURE}")

    encoder_folder, pooling_folder = (_inner_folder(module["path"]) for module in modules[:2])
    pooling_file = f"{pooling_folder}/config.json"
    if (pooling := hub.load_json(source, pooling_file)) is None:
        raise UserError(f"{source} lacks {pooling_file}, which its {_MODULES} names. Copy the whole folder.")
    candidates = (hub.load_json(source, str(encoder_folder / file)) for file in _ENCODER)
    encoder: dict[str, Any] = next((stated for stated in candidates if stated is not None), {})

    prompts, default = model.get("prompts") or {}, model.get("default_prompt_name")
    prompt = (prompts[default] if default else prompts.get("classification") or prompt) or ""
    if prompt and not pooling.get("include_prompt", True):
        raise UserError(
            f"{source} leaves its prompt out of the pooling (include_prompt), which is not supported. {_CURE}"
        )
    dense = [_dense_layer(source, folder) for folder in _dense_folders(source)]
    return ({"dense": dense} if dense else {}) | {
        "pooling": _pooling_mode(source, pooling),
        "normalise": "Normalize" in kinds,
        "prompt": prompt,
        "max_length": _max_length(encoder, hub.load_json(source, _TOKENIZER) or {}),
        "lowercase": bool(encoder.get("do_lower_case")),
    }


def _check_modules(source: str, kinds: list[str]) -> None:
    for kind in kinds:
        if kind not in ("Transformer", "Pooling", "Dense", "Normalize"):
            raise UserError(f"{source} has a {kind} module, which is not supported. {_CURE}")
    if not re.fullmatch("Transformer Pooling( Dense)*( Normalize)?", " ".join(kinds)):
        raise UserError(f"{source} has the modules {kinds}, not a Transformer and then Pooling. {_CURE}")


def _dense_folders(source: str) -> list[PurePosixPath]:
    modules = hub.load_json(source, _MODULES)
    return [_inner_folder(module["path"]) for module in modules if module["type"].endswith(".Dense")]


def _dense_layer(source: str, folder: PurePosixPath) -> list[Any]:
    stated = hub.load_json(source, f"{folder}/config.json")
    activation = stated.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in ("Tanh", "Identity") or stated.get("module_input_name", _VECTOR) != _VECTOR:
        raise UserError(f"{source} has a Dense module that reads tokens, or ends in {activation}. {_CURE}")
    return [int(stated["out_features"]), bool(stated.get("bias", True)), activation == "Tanh"]


def dense_params(source: str) -> dict[str, Any]:
    """Returns the parameters of the model's Dense modules, by their names in `FrozenEncoder`."""
    params = {}
    for number, folder in enumerate(_dense_folders(source)):
        tensors = hub.load_tensors(source, lambda _: True, f"{folder}/{hub.WEIGHTS}")
        bias = {"bias": tensors["linear.bias"]} if "linear.bias" in tensors else {}
        params[f"dense_{number}"] = {"kernel": tensors["linear.weight"].T.copy()} | bias
    return params


def _inner_folder(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"{name} lies outside the model")
    return path


def _pooling_mode(source: str, pooling: dict[str, Any]) -> str:
    stated = pooling.get("pooling_mode") or [m for key, m in _OLD_POOLING_KEYS.items() if pooling.get(key)]
    mode = stated if isinstance(stated, str) else " and ".join(stated) or "mean"
    if mode not in ("mean", "cls", "max", "lasttoken"):
        raise UserError(
            f"{source} pools by {mode}. Choose a model that pools by mean, cls, max or lasttoken."
        )
    return mode


def _max_length(encoder: dict[str, Any], tokenizer: dict[str, Any]) -> int | None:
    """Recent releases save the length with the tokenizer alone."""
    overrides = encoder.get("processor_kwargs") or encoder.get("tokenizer_args") or {}
    length = (
        overrides.get("model_max_length")
        or encoder.get("max_seq_length")
        or tokenizer.get("model_max_length")
    )
    return int(length) if length and length < _NO_LIMIT else None
