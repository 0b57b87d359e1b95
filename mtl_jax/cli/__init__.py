"""The `mtl-jax` program. Each command is a module with `add_arguments` and `run`.

Command modules import JAX only inside `run`, so that `--help` answers at once.
"""

import argparse
import contextlib
import errno
import importlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from types import FrameType, ModuleType

from mtl_jax import __version__
from mtl_jax.errors import Interrupted, UserError
from mtl_jax.system.heartbeat import doing, heartbeat, note_output

COMMANDS = {
    "auto": "find the best model that fits in a given time",
    "train": "train a model, or resume one",
    "evaluate": "score a run, or say whether a second one is better",
    "predict": "label new text with a run or an export",
    "inspect": "show how a file or a config's data is read",
    "audit": "list the rows whose labels are most likely wrong",
    "suggest": "pick the unlabelled rows that are most worth labelling",
    "prepare": "fetch and prepare a config's data",
    "compare": "train several methods and say which helps",
    "group": "say which tasks help which, and train the best grouping",
    "report": "write the report of a run or a study",
    "export": "write a small folder or file for inference, for JAX or ONNX",
    "serve": "answer texts over HTTP",
    "glue-submit": "write the zip that the GLUE server takes",
    "plan": "say whether a config fits an accelerator, before you rent one",
    "launch": "train on a TPU VM",
}
_COMPUTING = (
    *("auto", "train", "evaluate", "audit", "compare", "group"),
    *("report", "export", "glue-submit", "plan"),
)
_WAITING = ("predict", "serve", "launch")  # For input, or for another machine, which is no work.


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command in `argv`, and returns its exit status. A user's mistake gets no traceback."""
    try:
        with _quiet_interrupts():
            try:
                return _run(list(sys.argv[1:] if argv is None else argv))
            finally:
                sys.stdout.flush()  # At exit, a failure would be past reporting.
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.status
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return stop.status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `mtl-jax predict ... | head`.
        _drop_output()
        return 141
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _drop_output()
        what = error.filename or "The output"
        print(f"error: {what} is incomplete: {error.strerror}. Free some space, and repeat.", file=sys.stderr)
        return 1


def command_parser(name: str) -> argparse.ArgumentParser:
    """Returns a command's parser. Its help ends with the rest of its module's docstring."""
    module = _module_of(name)
    parser = argparse.ArgumentParser(
        prog=f"mtl-jax {name}",
        description=COMMANDS[name],
        epilog=(module.__doc__ or "").partition("\n\n")[2],
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    module.add_arguments(parser)
    return parser


def _module_of(name: str) -> ModuleType:
    return importlib.import_module(f"mtl_jax.cli.{name.replace('-', '_')}")


def _run(words: list[str]) -> int:
    program = argparse.ArgumentParser(prog="mtl-jax", description="Multi-task learning for text.")
    program.add_argument("--version", action="version", version=__version__)
    commands = program.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = program.parse_args(words[:1]).command
    parser = command_parser(name)
    # Only intermixed parsing lets an optional FILE follow a flag, and it cannot handle sub-commands.
    parse = parser.parse_args if name == "launch" else parser.parse_intermixed_args
    arguments = parse(words[1:])
    _log_to_stderr()
    with heartbeat(), contextlib.nullcontext() if name in _WAITING else doing("working"):
        if name in _COMPUTING:
            from mtl_jax.system.runtime import configure

            configure()
        return _module_of(name).run(arguments) or 0


def _drop_output() -> None:
    """Discards standard output, so that Python does not try again at exit to write its buffer."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextlib.contextmanager
def _quiet_interrupts() -> Iterator[None]:
    """Makes Ctrl-C exit at once during an import, where a library may swallow or wrap KeyboardInterrupt."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        while frame is not None:
            if frame.f_code.co_filename.startswith("<frozen importlib"):
                os._exit(130)
            frame = frame.f_back
        raise KeyboardInterrupt

    usual = signal.default_int_handler
    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGINT) is usual
    if ours:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGINT, usual)


class _StderrHandler(logging.Handler):
    """Writes each record above any progress bar, without breaking the bar."""

    def __init__(self) -> None:
        # Not in `emit`: other threads log too, and TFDS replaces `__import__` for all while it is imported.
        from tqdm import tqdm

        super().__init__()
        tqdm.get_lock()  # Its first call imports too.
        self._write = tqdm.write

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        self._write(prefix + record.getMessage(), file=sys.stderr)
        note_output()


def _log_to_stderr() -> None:
    logger = logging.getLogger("mtl_jax")
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.INFO)
