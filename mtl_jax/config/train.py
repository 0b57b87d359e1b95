"""How a network is trained."""

from typing import Literal

from pydantic import Field

from mtl_jax.config.section import Section

RECORDING_KEYS = ("train.trackers", "train.keep_every")  # These change no result.


class TrainConfig(Section):
    """The keys `train.*`: the length of training, its batches, the algorithm and the optimiser."""

    epochs: int = Field(10, ge=1)
    """An epoch is as many examples as the main tasks hold together."""
    min_steps: int = Field(0, ge=0)
    """Epochs are added until there are so many steps. The recipe sets it, unless you set the length."""
    max_steps: int | None = Field(None, ge=1)
    """Training ends at this step or at the last epoch, whichever comes first. Fine-tuning comes on top."""
    patience: int | None = Field(4, ge=1)
    """Evaluations without a gain before stopping early. `none` never stops early."""
    batch_size: int = Field(32, ge=1)
    """Examples per task batch, over all devices."""
    batch_size_per_device: int | None = Field(None, ge=1)
    """Sets `train.batch_size` to so many times the number of devices on which the run begins."""
    accumulate: int = Field(1, ge=1)
    """Batches whose gradients are averaged in one step."""
    schedule: Literal["auto", "all", "sampled", "jmt"] = "auto"
    """Which tasks a step holds. `auto` is `sampled`, or `all` if the balancer needs it."""
    joint_rows: bool = True
    """Whether tasks that label the same texts share their steps and one pass."""
    packing: bool = True
    """Whether batches are evened out, so that layers can skip their padding."""
    temperature: float = Field(1.0, gt=0)
    """Tasks are sampled in proportion to their size to the power 1 / temperature."""
    balancer: str = "fixed"
    """How the tasks' losses or gradients are combined."""
    balancer_options: dict[str, float] = Field(default_factory=dict)
    """The balancer's own settings."""
    algorithm: str = "joint"
    """How a step's gradient is found: `joint`, `maml`, `fomaml`, `reptile`, or an algorithm of your own."""
    source_tasks: tuple[str, ...] = ()
    """The tasks of the joint or meta stage. By default all."""
    fine_tune_epochs: int = Field(0, ge=0)
    """Epochs on each task alone after the joint or meta stage, which give the task a model of its own."""
    fine_tune_tasks: tuple[str, ...] = ()
    """The tasks that are fine-tuned. By default all."""
    fine_tune_learning_rate: float | None = Field(None, gt=0)
    """The peak learning rate in fine-tuning. By default `train.learning_rate`."""
    folds: int = Field(0, ge=0)
    """A linear method cross-validates on train and dev in so many folds, then fits both. 0 uses dev alone."""
    optimizer: str = "adam"
    """`adam`, `sgd`, any other of Optax's such as `lion`, or your own. `custom` marks one given in Python."""
    optimizer_options: dict[str, float | bool | int | str | None] = Field(default_factory=dict)
    """The optimiser's keyword arguments, such as `b1`."""
    learning_rate: float | None = Field(None, gt=0)
    """The peak rate. By default 5e-3, or 2e-3 on attention blocks. Pretrained encoders follow the recipe."""
    recipe: bool = True
    """Whether the length of training, and a pretrained encoder's settings, follow the data."""
    scale_losses: bool = True
    """Whether the losses of different kinds of task are brought to one scale."""
    learn_label_names: bool = True
    """Whether a linear model learns from the labels' names, if they agree with the training rows."""
    head_rate: float = Field(1.0, gt=0)
    """The heads learn at so many times the learning rate."""
    layer_decay: float = Field(1.0, gt=0, le=1)
    """Each layer of a pretrained encoder learns at this share of the rate of the layer above."""
    warmup: float = Field(0.05, ge=0, le=1)
    """The share of the steps over which the learning rate rises."""
    decay: Literal["none", "linear", "cosine"] = "linear"
    """How the learning rate falls after the warm-up, to a twentieth of the peak."""
    weight_decay: float = Field(0.0, ge=0)
    """Applies to weight matrices, and not to biases, norms, embeddings or HTAN's α and β."""
    clip_norm: float | None = Field(1.0, gt=0)
    """The largest norm of a step's gradient."""
    perturbation: float | None = Field(None, ge=0)
    """The norm of the embeddings' adversarial perturbation. By default 0.15, or 0 on a transformer."""
    perturb_every: int = Field(1, ge=1)
    """Only one step in so many is perturbed, since that takes a second pass."""
    deterministic: bool = False
    """On a GPU, use only kernels that give the same bits each time. It changes nothing elsewhere."""
    eval_every: int | None = Field(None, ge=1)
    """Steps between evaluations on dev. By default one epoch, or several under `train.min_steps`."""
    checkpoint_every: int = Field(500, ge=1)
    """Steps between checkpoints. Each evaluation saves one too."""
    keep_every: int | None = Field(None, ge=1)
    """The checkpoint of every so many steps is kept for good, beside the best and the latest two."""
    trackers: tuple[Literal["tensorboard", "mlflow", "wandb"], ...] = ("tensorboard",)
    """Where the curves and scores go, besides `metrics.jsonl` and `results.json`."""
    log_every: int = Field(25, ge=1)
    """Steps between log lines."""


class DistillationConfig(Section):
    """The keys `distillation.*`: how a run learns from its `teacher`."""

    weight: float = Field(0.7, ge=0, le=1)
    """The teacher's share of a labelled row's loss. An unlabelled row has only the teacher."""
    temperature: float = Field(2.0, gt=0)
    """Divides the teacher's and the student's logits, so that the teacher's small probabilities count too."""
    balance: bool = True
    """Weigh unlabelled rows so that the teacher's classes are as common there as on labelled ones."""
    piece_words: int | None = Field(None, ge=1)
    """The teacher also answers each longer training text in pieces of about so many words."""
