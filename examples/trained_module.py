"""Trains with your own callback and optimiser, and then opens the run in Flax, NNX and plain Orbax."""

from pathlib import Path

import optax
import orbax.checkpoint as ocp
from flax import nnx

import mtl_jax


class Curve(mtl_jax.Callback):
    def on_eval(self, loop, line):
        print(f"step {loop.step}: {line['dev']:.3f} on dev")


config = mtl_jax.load_config("quickstart", {"method": "hard", "train.epochs": 2})
optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.lion(optax.cosine_decay_schedule(3e-3, 200)))
mtl_jax.train(config, "runs/lion", optimizer=optimizer, callbacks=[Curve()])

# The Flax module and its variables.
model = mtl_jax.load("runs/lion")
inputs = model.tokenize("books", ["the plot is very good", "dull"])  # tokens, mask and marks
logits = model.module.apply(model.variables, **inputs, task="books")
print([model.tasks["books"].labels[index] for index in logits.argmax(-1)])

# The same module as a part of an NNX model, whose parameters NNX can then train.
inner = nnx.bridge.ToNNX(model.module, rngs=nnx.Rngs(0)).lazy_init(**inputs)
nnx.update(inner, model.variables["params"])
bridged = inner(**inputs, task="books")

# The best checkpoint, with Orbax alone. Of equal scores, mtl_jax takes the earliest.
options = ocp.CheckpointManagerOptions(best_fn=lambda saved: (saved["dev"], -saved["step"]), read_only=True)
with ocp.CheckpointManager(Path("runs/lion/checkpoints").absolute(), options=options) as manager:
    restored = manager.restore(manager.best_step(), args=ocp.args.Composite(params=ocp.args.PyTreeRestore()))
print(restored.params["embedding"].shape)
