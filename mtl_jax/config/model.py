"""The config's sections on the network, on Li et al.'s mechanisms and on HTAN."""

from typing import Literal

from pydantic import Field, NonNegativeInt, field_validator

from mtl_jax.config.data import TaskConfig
from mtl_jax.config.section import Section


class ModelConfig(Section):
    """The keys `model.*`: the embedding, the encoder and their sizes."""

    hidden_size: int = Field(64, ge=1)
    """Units of one LSTM direction. Attention blocks are twice as wide."""
    embedding_size: int | None = Field(None, ge=1)
    """Width of the embedding. By default that of the vectors, or 100 without any."""
    dropout: float | None = Field(None, ge=0, lt=1)
    """By default 0.25, or 0.1 on a pretrained encoder. 0 turns off all randomness in a step."""
    attention_dropout: float | None = Field(0.0, ge=0, lt=1)
    """Of attention's weights. `none` follows `model.dropout`. The fused kernels need 0."""
    word_dropout: float = Field(0.05, ge=0, lt=1)
    """The share of tokens whose whole vector is dropped in training. Not for pretrained encoders."""
    word_shapes: bool = True
    """Whether a tagger also reads each word's shape, prefix and suffix. Not for pretrained encoders."""
    valid_tags: bool = True
    """Whether a softmax, like a CRF, answers only with tags that form valid spans."""
    vectors: str = "auto"
    """A vector file, a name such as `glove.6B.50d`, `hub:ID` or `none`. `auto` follows the language."""
    train_vectors: bool = True
    """Whether training changes the embedding table."""
    max_vectors: int = Field(100_000, ge=0)
    """How many words of a vector file or a multilingual table are kept besides the training data's."""
    embedding_std: float | None = Field(None, gt=0)
    """Spread of the random vectors of words that have none. By default that of the others, or 0.3."""
    pretrained: str | None = None
    """A hub id or folder of a pretrained encoder. `ID@REVISION` pins a version."""
    pretrained_heads: bool = True
    """Whether a task starts from the checkpoint's own head, if that has the task's outputs."""
    consistent_labels: bool = True
    """Whether the answers agree where one label column determines another, as a category its department."""
    freeze: Literal["none", "shared"] | NonNegativeInt = "none"
    """`shared` freezes all shared parameters. A number freezes the embedding and that many low layers."""
    remat: bool = False
    """Recompute each transformer layer in the backward pass, to save memory."""
    block: str = "lstm"
    """The encoder of every method but Li et al.'s: `lstm`, `attention`, or one of your own."""
    blocks: int = Field(2, ge=1)
    """The number of layers in that encoder."""
    shared_layers: int | None = Field(None, ge=0)
    """Shared layers under Li et al.'s towers. By default 3 for `shared-private`, else what letters need."""
    attention_heads: int = Field(4, ge=1)
    """Heads of an attention block."""
    causal: bool = False
    """Let the encoder see only earlier positions, as Yang's Eq. 1 has it."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type of matrix products. `auto` trains in bfloat16 where that is fast, and predicts in float32."""
    lstm_kernel: Literal["auto", "scan", "cudnn"] = "auto"
    """On an NVIDIA GPU, `auto` checks cuDNN's LSTM against the scan and takes the faster."""
    attention_kernel: Literal["auto", "plain", "cudnn", "splash"] = "auto"
    """`auto` checks cuDNN's attention on a GPU, or splash attention on a TPU, and keeps the faster."""


class AuxiliaryConfig(Section):
    """The keys `auxiliary.*`: mechanism A, which trains the shared layers on tags, chunks and trees."""

    tasks: tuple[Literal["pos", "chunk", "parse"], ...] = Field(("pos", "chunk", "parse"), min_length=1)
    """The auxiliary tasks to train."""
    treebank: TaskConfig = TaskConfig(dataset="ud_english_ewt", head="softmax")
    """The data of `pos` and `parse`."""
    chunks: TaskConfig = TaskConfig(dataset="conll2000", head="softmax")
    """The data of `chunk`."""
    weight: float = Field(0.1, ge=0)
    """Multiplies each auxiliary loss."""
    ratio: float = Field(0.2, gt=0)
    """Under the sampled schedule, the batches of each auxiliary task per main batch."""
    delta: float = Field(1e-3, ge=0)
    """Under the JMT schedule, how firmly the lower levels are held in place."""

    @field_validator("treebank", "chunks")
    @classmethod
    def _softmax_as_in_the_paper(cls, entry: TaskConfig) -> TaskConfig:
        return entry.model_copy(update={"head": "softmax"}) if entry.head == "auto" else entry


class LabelEmbeddingConfig(Section):
    """The keys `label_embedding.*`: mechanism C, one softmax over all tasks' labels."""

    form: Literal["offset", "printed"] = "offset"
    """`offset` tells the joint softmax which task it serves. `printed` is the paper's."""


class OrthogonalityConfig(Section):
    """The keys `orthogonality.*`: mechanism D, which keeps shared and private states apart."""

    form: Literal["normalised", "raw"] = "normalised"
    """`raw` is the paper's formula; `normalised` lies between 0 and 1."""
    weight: float | None = Field(None, ge=0)
    """By default 0.1 for the normalised form and the paper's 0.01 for the raw one."""


class AdversarialConfig(Section):
    """The keys `adversarial.*`: mechanism E, which hides the task from the shared states."""

    form: Literal["reversal", "fitted", "printed"] = "reversal"
    """`reversal` trains the discriminator and `fitted` refits it at each step. `printed` is the paper's."""
    weight: float | None = Field(None, ge=0)
    """By default 0.01 for the fitted form and the paper's 0.05 for the others."""
    ramp: bool = True
    """Whether the weight rises from 0 with the square of training's progress. The printed form's does not."""
    memory: int = Field(8, ge=0)
    """Under `reversal`, the batches of each task that the discriminator remembers."""


class HtanConfig(Section):
    """The keys `htan.*`: the task-adaptive activations and their regulariser."""

    basis: int = Field(8, ge=1)
    """Basis functions of each activation."""
    generator_size: int = Field(16, ge=1)
    """Units of the LSTMs that generate α and β."""
    weight: float = Field(0.1, ge=0)
    """λ, the weight of the distances between tasks."""
    learning_rate: float | None = Field(None, gt=0)
    """For α and β. By default `train.learning_rate` up to 2e-3, or 1e-3 on a pretrained encoder."""
    spd_layers: int = Field(1, ge=1)
    """Pairs of BiMap and ReEig in the SPDNet."""
    spd_learning_rate: float = Field(1e-2, gt=0)
    """Step size of the SPDNet's own optimiser."""
    spd_every: int = Field(8, ge=1)
    """Steps between updates of the SPDNet and of the metric it gives."""
