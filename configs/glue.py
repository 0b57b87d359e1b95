"""Yang's eight GLUE tasks, with HTAN-SPD on BERT-base: Table 2 of that paper. For an accelerator.

mtl-jax train glue --workdir runs/glue
mtl-jax compare glue --methods htan-spd,mt-dnn,maml,fomaml,reptile --workdir runs/glue_table
"""

from mtl_jax.config import Config, DataConfig, ModelConfig, TrainConfig
from mtl_jax.configs._shared import LARGE_THEN_SMALL, glue_tasks, two_stage_variants


def get_config() -> Config:
    return Config(
        method="htan-spd",
        tasks=glue_tasks("cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte"),
        data=DataConfig(max_length=128, buckets=4, long_texts="cut", split_version=1),
        model=ModelConfig(pretrained="google-bert/bert-base-uncased"),
        # The paper gives no settings; these are usual for multi-task BERT.
        train=TrainConfig(
            epochs=4,
            learning_rate=5e-5,
            warmup=0.1,
            weight_decay=0.01,
            checkpoint_every=2000,
            scale_losses=False,
        ),
        variants=two_stage_variants(LARGE_THEN_SMALL | {"train.fine_tune_epochs": 4}),
    )
