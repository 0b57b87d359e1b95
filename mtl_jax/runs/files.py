"""The names of the files in a run folder or an export."""

FORMAT_VERSION = 3

CONFIG = "config.json"
MODEL = "model.json"
TOKENIZER = "tokenizer.json"
SEEN = "seen.npz"
CHECKPOINTS = "checkpoints"
KEPT = "kept"  # Copies of the earlier run's models that serve tasks which a warm start does not train.
DEVICES = "devices.json"
TEACHER = "teacher.json"
PREDICTIONS = "predictions.npz"
FOLDS = "folds.npz"  # The outcomes of cross-validation, as the split `folds`.
DEV_PREDICTIONS = "dev.npz"  # A trial's probabilities, by which `auto` scores ensembles.
MEMBERS = "members"  # The models of an ensemble.
MISTAKES = "mistakes.json"
RELATIONS = "relations.json"
RESULTS = "results.json"
STUDY = "study.json"  # Marks a study, whose subfolders are runs.
SEARCH = "auto.json"
GROUPING = "group.json"  # The runs that `group` has planned, and its time.
TRANSFER = "transfer.json"
FUNCTIONS = "functions.json"  # An export's manifest.
COMPILED = "compiled"  # JAX's compilation cache, in a bucket.
TRACKED = "trackers"  # A file for each tracker, with the id of this folder's record there.
GRAPH = "model.onnx"
CARD = "README.md"  # An export's model card.
