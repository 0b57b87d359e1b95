"""Six Amazon review domains at a size that lets a laptop compare all methods.

Mean test accuracy over three seeds: 0.815 for `single`, 0.860 for `shared-private`, 0.844 for C and 0.869
for `hard`. A run takes 1, 6, 1 and 1 minutes on one core of a server.

mtl-jax compare amazon_small --set train.packing=false --methods shared-private,C,hard --workdir runs/small
"""

from typing import Any

from mtl_jax.config import AdversarialConfig, AuxiliaryConfig, Config, DataConfig, TrainConfig
from mtl_jax.configs._shared import HIERARCHY_VARIANTS, SMALL_MODEL, amazon_tasks

# What is left of C, and of D or E, without the mechanism itself.
_CONTROLS: dict[str, dict[str, Any]] = {
    "shared-embedding": {"method": "shared-private", "model.shared_layers": 0},
    "shared-layer": {"method": "shared-private", "model.shared_layers": 1},
}
_FORMS: dict[str, dict[str, Any]] = {
    "A-syntax": {"method": "A", "auxiliary.ratio": 0.7, "auxiliary.weight": 0.3},
    "E-fitted": {"method": "E", "adversarial.form": "fitted"},
    "E-printed": {"method": "E", "adversarial.form": "printed"},
    "E-rising": {"method": "E", "adversarial.ramp": True},
    "E-fitted-rising": {"method": "E", "adversarial.form": "fitted", "adversarial.ramp": True},
}


def get_config() -> Config:
    return Config(
        method="shared-private",
        tasks=amazon_tasks(),
        data=DataConfig(max_length=128, buckets=5, long_texts="cut", split_version=1),
        model=SMALL_MODEL,
        train=TrainConfig(epochs=6, patience=None, learning_rate=1e-2, perturbation=0, log_every=100),
        auxiliary=AuxiliaryConfig(ratio=0.17, weight=0.1),
        adversarial=AdversarialConfig(form="reversal"),
        variants=HIERARCHY_VARIANTS | _CONTROLS | _FORMS,
    )
