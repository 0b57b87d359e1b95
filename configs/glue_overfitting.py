"""Li et al.'s Figure 8: how far STS-B falls from its peak in 400 epochs. For an accelerator.

mtl-jax compare glue_overfitting --methods A,B,C,D,E --seeds 1 --workdir runs/glue_overfitting

The curves are `dev/stsb/pearson` in each run's metrics.jsonl, and the report draws them.
"""

from mtl_jax.config import Config, TrainConfig, load_config


def get_config() -> Config:
    # Sampling makes an epoch one pass over each task, as it is for the baseline.
    train = TrainConfig(
        schedule="sampled",
        epochs=400,
        patience=None,
        learning_rate=5e-4,
        warmup=0,
        decay="none",
        perturbation=0,
        scale_losses=False,
    )
    return load_config("glue_paper").model_copy(update={"train": train})
