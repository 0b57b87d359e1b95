"""Answers the requests that wait at one time together, on one thread."""

import asyncio
import concurrent.futures
import dataclasses
from collections.abc import Sequence
from typing import Any

from mtl_jax.inference.answerer import Answerer

_MOST_TOGETHER = 256  # Texts. A larger batch is no faster, and all of it waits for its end.
_MOST_WAITING = 1000  # Requests.


class Overloaded(Exception):
    """So many requests are waiting that another would wait too long."""


@dataclasses.dataclass(eq=False)
class _Request:
    texts: Sequence[Any]
    options: dict[str, Any]  # Of `predict_all`.
    answers: "asyncio.Future[list[Any]]"

    @property
    def form(self) -> Any:
        """Equal for requests that get the same answers together as apart. The first input picks the tasks."""
        first = self.texts[0]
        parts = list(first.values()) if isinstance(first, dict) else [] if isinstance(first, str) else first
        return (
            self.options,
            isinstance(first, dict),
            len(parts) == 2,
            any(isinstance(part, list) for part in parts),
        )


class Batcher:
    """Runs a model on all that arrived during its last call. A request that finds it idle does not wait."""

    def __init__(self, model: Answerer) -> None:
        self._model, self._thread = model, concurrent.futures.ThreadPoolExecutor(1)
        self._waiting: list[_Request] = []
        self._working: asyncio.Task[None] | None = None

    async def predict_all(self, texts: Sequence[Any], **options: Any) -> list[Any]:
        """Returns what the model's `predict_all` does, or raises what it raises."""
        if not texts:
            return []
        if len(self._waiting) >= _MOST_WAITING:
            raise Overloaded
        self._waiting.append(request := _Request(texts, options, asyncio.get_running_loop().create_future()))
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await asyncio.shield(request.answers)

    async def _work(self) -> None:
        while self._waiting:
            batch, size = [self._waiting.pop(0)], 0
            for request in list(self._waiting):
                if request.form == batch[0].form and (size := size + len(request.texts)) <= _MOST_TOGETHER:
                    batch.append(request)
                    self._waiting.remove(request)
            await self._answer(batch)

    async def _answer(self, batch: list[_Request]) -> None:
        texts = [text for request in batch for text in request.texts]
        try:
            answers = await asyncio.wrap_future(
                self._thread.submit(self._model.predict_all, texts, **batch[0].options)
            )
        except Exception as error:
            if len(batch) == 1:
                return batch[0].answers.set_exception(error)
            for request in batch:  # One request's mistake must not cost the others their answers.
                await self._answer([request])
            return None
        for request in batch:
            request.answers.set_result(answers[: len(request.texts)])
            del answers[: len(request.texts)]
        return None
