"""The page of the Python API, from its docstrings. Later releases keep what it lists."""

import functools
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from tools.reference.markdown import page

_ANSWERS = (
    "predict,predict_all,stream,stream_all,with_out_of_scope,evaluate,compile,module,variables,tokenize"
)
# By section and module. After a colon come a class's members.
STABLE = {
    "Training and answering": {
        "mtl_jax": "train auto group load export audit suggest load_config configure Config TaskConfig Task "
        "MultiTaskEstimator:fit,predict,predict_proba,classes_,score,save "
        "Callback:on_start,on_step,on_eval,on_log,on_checkpoint,on_end UserError",
        "mtl_jax.inference.model": f"Model:{_ANSWERS}",
        "mtl_jax.study": "compare summarise report",
        "mtl_jax.config": "override DataConfig ModelConfig TrainConfig StudyConfig AuxiliaryConfig "
        "LabelEmbeddingConfig OrthogonalityConfig AdversarialConfig HtanConfig DistillationConfig",
        "mtl_jax.runs.export": "export",
    },
    "Flax modules": {
        "mtl_jax.models": "MultiTaskModel:loss,batch,forward,own,for_each,head "
        "HardSharing:states,run_encoder HTAN SharedPrivate:task_tower,gated_towers",
        "mtl_jax.encoders.lstm": "LSTMEncoder",
        "mtl_jax.models.pretrained": "encoder_shape load_encoder",
    },
    "Layers": {
        "mtl_jax.layers.lstm": "BiLSTM",
        "mtl_jax.layers.pooling": "mean_max_pool",
        "mtl_jax.layers.crf": "best_path",
        "mtl_jax.layers.activation": "adaptive_activation at_positions identity_coefficients",
        "mtl_jax.layers.generators": "ActivationGenerator ConstantActivations",
        "mtl_jax.layers.metric": "gaussian_metric task_distances mean_distance separation",
        "mtl_jax.layers.spd": "bimap reeig SPDNet",
        "mtl_jax.layers.stiefel": "stiefel_sgd",
        "mtl_jax.layers.transformer": "TransformerLayer EncoderInput Encoder EncoderShape",
        "mtl_jax.losses.learned_metric": "LearnedMetric:init,update",
    },
    "Extending": {
        "mtl_jax.kinds": "Kind:losses,row_targets,parse,head register_kind",
        "mtl_jax.metrics": "register_metric",
        "mtl_jax.encoders": "Encoder PretrainedEncoder register_encoder register_pretrained",
        "mtl_jax.methods": "Method:model,corpus,rate_scales register_method",
        "mtl_jax.methods.shared_private": "Towers:model_fields",
        "mtl_jax.losses": "Regulariser:terms,strength,init_params,init_state,update "
        "Term register_regulariser",
        "mtl_jax.training.algorithms": "Algorithm:gradient register_algorithm",
        "mtl_jax.training.balancers": "Balancer Weights get_balancer register_balancer",
        "mtl_jax.training.optimizers": "register_optimizer",
    },
    "Data": {
        "mtl_jax.data.hub": "model_folder load_tokenizer load_token_table",
        "mtl_jax.data.tokens.spans": "to_tags to_spans",
        "mtl_jax.data.public.builders": "MtlGlue MtlAmazon MtlSnips MtlConll2000 MtlConll2003 "
        "MtlUdEnglishEwt MtlClinc150 MtlGoemotions MtlWnut17",
    },
}


def api_page() -> str:
    blocks = [
        "Later releases keep the names on this page, with the commands and the config keys. Where users "
        "gain by a change, the changelog gives the upgrade step. All other names are internal."
    ]
    for section, modules in STABLE.items():
        blocks.append(f"## {section}")
        for module, entries in modules.items():
            for name, _, members in (entry.partition(":") for entry in entries.split()):
                thing = getattr(importlib.import_module(module), name)
                blocks += _entry(f"### `{module}.{name}`", name, thing)
                for member in filter(None, members.split(",")):
                    blocks += _entry(f"#### `{name}.{member}`", member, getattr(thing, member))
    return page("Python API", blocks)


def _entry(heading: str, name: str, thing: Any) -> Iterator[str]:
    yield heading
    if not isinstance(thing, type | property | functools.cached_property):
        yield f"```python\n{name}{_signature(thing)}\n```"
    if not (text := inspect.cleandoc(thing.__doc__ or "")):
        raise ValueError(f"{heading} has no docstring.")
    yield from map(_paragraph, re.split(r"\n\n(?! )", text))


def _signature(function: Any) -> str:
    """Returns the parameters with their defaults, and without types, which differ between versions."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def _paragraph(text: str) -> str:
    """Turns a paragraph of a Google-style docstring into Markdown."""
    head, _, rest = text.partition("\n")
    if head in ("Args:", "Attributes:"):
        items = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", rest, re.MULTILINE)
        return "\n".join(f"- `{name}`: {' '.join(about.split())}" for name, about in items)
    if head == "Returns:":
        return f"Returns: {' '.join(rest.split())}"
    if head == "Example:" or text.startswith(">>>"):
        return f"```python\n{textwrap.dedent(rest) if head == 'Example:' else text}\n```"
    return f"```text\n{text}\n```" if "\n    " in text else text
