"""The web service behind `mtl-jax serve`, on FastAPI and uvicorn."""

import json
import logging
import socket
from typing import Annotated, Any

import fastapi
import pydantic
import uvicorn
from fastapi.exceptions import RequestValidationError

from mtl_jax import __version__
from mtl_jax.errors import UserError
from mtl_jax.inference.answerer import Answerer
from mtl_jax.shipping.batcher import Batcher, Overloaded

logger = logging.getLogger(__name__)

MOST_BYTES, MOST_TEXTS = 1_000_000, 1000  # Of one request.
_SECONDS_TO_FINISH = 60


class Question(pydantic.BaseModel):
    """The texts to answer, with the options of `predict_all`."""

    model_config = pydantic.ConfigDict(
        extra="forbid", strict=True, json_schema_extra={"examples": [{"texts": ["the plot is very good"]}]}
    )

    texts: Annotated[
        list[str | list[str | list[str]] | dict[str, str | list[str]]],
        pydantic.Field(max_length=MOST_TEXTS, fail_fast=True),
    ]
    tasks: Annotated[list[str], pydantic.Field(fail_fast=True)] | None = None
    top_k: pydantic.PositiveInt | None = None
    confidence: bool = False
    abstain: bool | float = False


class _Json(fastapi.responses.JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()  # In ASCII, since an answer may quote half an emoji.


class _SizeLimit:
    """Refuses a body of over `MOST_BYTES` as soon as that shows, whether or not its length is declared."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        declared, received = int(dict(scope.get("headers", ())).get(b"content-length", 0)), 0

        async def receive_within_limit() -> Any:
            nonlocal received
            if declared <= MOST_BYTES:
                message = await receive()
                if (received := received + len(message.get("body", b""))) <= MOST_BYTES:
                    return message
            raise fastapi.HTTPException(
                413, f"A request may have {MOST_BYTES:,} bytes. Send the texts in parts."
            )

        await self._app(scope, receive_within_limit, send)


def create_app(model: Answerer) -> fastapi.FastAPI:
    """Returns the application that serves a model, for uvicorn or to mount in your own."""
    app, batcher = fastapi.FastAPI(title="mtl-jax", version=__version__, redoc_url=None), Batcher(model)
    app.add_middleware(_SizeLimit)

    @app.post("/predict")
    async def predict(question: Question) -> _Json:
        """Answers each text, pair of texts or list of words, with one object by task for each."""
        options = {name: getattr(question, name) for name in ("tasks", "top_k", "confidence", "abstain")}
        try:
            return _Json(await batcher.predict_all(question.texts, **options))
        except UserError as error:
            return _Json({"detail": str(error)}, 400)
        except Overloaded:
            return _Json({"detail": "Too many requests are waiting. Try again."}, 503, {"Retry-After": "1"})

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Says that the model is loaded, and which tasks it answers."""
        return {"status": "ok", "tasks": list(model.tasks)}

    @app.exception_handler(RequestValidationError)
    async def explain(request: fastapi.Request, error: RequestValidationError) -> _Json:
        """Names the first mistake. FastAPI's own answer would send the whole request back."""
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:3]))[:100] or "the body"
        cure = 'Send {"texts": [...]}, with the Content-Type application/json.'
        return _Json({"detail": f"{place}: {first['msg']}. {cure}"}, 422)

    return app


def listen(host: str, port: int) -> socket.socket:
    """Returns a socket that is bound to the address. Nothing can connect until the server runs."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not 0 <= port < 2**16:
            raise OverflowError("a port is a number up to 65535")
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host."
        ) from None
    return bound


def serve(model: Answerer, bound: socket.socket) -> None:
    """Serves until SIGTERM or Ctrl-C, and then finishes the requests that it has begun."""
    settings = uvicorn.Config(
        create_app(model), log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_FINISH
    )
    bound.listen(settings.backlog)
    host, port = bound.getsockname()[:2]
    address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    logger.info(f"Serving {', '.join(model.tasks)} at {address}/predict. Try it at {address}/docs.")
    uvicorn.Server(settings).run([bound])
