"""The models of a method that shares nothing, as one module."""

from typing import Any

import flax.linen as nn

from mtl_jax.errors import UserError, suggest
from mtl_jax.models.base import MultiTaskModel


class Independent(nn.Module):
    """Hands each call to the first model that has the task. Model n's variables are under `models_n`."""

    models: tuple[MultiTaskModel, ...]

    def __call__(self, tokens: Any, mask: Any, task: str | None = None, **options: Any) -> Any:
        if self.is_initializing():
            for model in self.models:
                model(tokens, mask)
            return None
        return self._model_of(task)(tokens, mask, task, **options)

    def loss(self, tokens: Any, mask: Any, labels: Any, task: str, **options: Any) -> Any:
        return self._model_of(task).loss(tokens, mask, labels, task, **options)

    def _model_of(self, task: str | None) -> MultiTaskModel:
        known = {name: model for model in reversed(self.models) for name in model.tasks}
        if task not in known:
            raise UserError(f"Give `task` one of this model's, not {task!r}. {suggest(str(task), known)}")
        return known[task]
