"""`mtl-jax serve`: answers texts over HTTP.

- `POST /predict` takes a JSON object with the list `texts`. It may also have a list of `tasks`, a number
  `top_k`, `confidence` as true or false, and `abstain` as a precision such as 0.9. It gives a list with each
  text's answers by task.
- `GET /health` gives the status `ok` and the tasks' names.
- `GET /docs` and `GET /openapi.json` describe the service. The page loads its script from a public CDN.

A request may have 1 MB and 1,000 texts. A larger or malformed one gets the status 413, 422 or 400, with the
cause under `detail`. With 1,000 requests waiting, a further one gets 503. On SIGTERM or Ctrl-C the server
finishes the requests that it has begun, for up to a minute.
"""

import argparse
import importlib.util

from mtl_jax.cli.options import add_module_argument, add_out_of_scope_argument, model_from, with_out_of_scope
from mtl_jax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder or an export")
    add(
        "--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1, this machine only)"
    )
    add("--port", type=int, default=8000, help="0 takes any that is free (default: 8000)")
    add_out_of_scope_argument(parser)
    add_module_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise UserError('The server is not installed. In a clone of mtl_jax, run: pip install ".[serve]"')
    from mtl_jax.shipping.server import listen, serve

    # The socket comes first, so that a port in use is reported at once.
    with listen(arguments.host, arguments.port) as socket:
        serve(with_out_of_scope(model_from(arguments, compile=True), arguments.out_of_scope), socket)
