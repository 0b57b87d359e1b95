"""Models that share nothing, as one module: those of a baseline, or those that fine-tuning leaves."""

from typing import Any

import flax.linen as nn

from mtl_jax.errors import UserError, suggest
from mtl_jax.models.base import MultiTaskModel


class Independent(nn.Module):
    """Hands each call to the model that serves the task. Model n's variables are under `models_n`."""

    models: tuple[MultiTaskModel, ...]
    served: tuple[tuple[str, ...], ...]  # The tasks of each.

    def __call__(self, tokens: Any, mask: Any, task: str | None = None, **options: Any) -> Any:
        if self.is_initializing():
            for model in self.models:
                model(tokens, mask)
            return None
        return self._model_of(task)(tokens, mask, task, **options)

    def loss(self, tokens: Any, mask: Any, labels: Any, task: str, **options: Any) -> Any:
        return self._model_of(task).loss(tokens, mask, labels, task, **options)

    def _model_of(self, task: str | None) -> MultiTaskModel:
        known = {name: model for model, names in zip(self.models, self.served, strict=True) for name in names}
        if task not in known:
            raise UserError(f"Give `task` one of this model's, not {task!r}. {suggest(str(task), known)}")
        return known[task]
