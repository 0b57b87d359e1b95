import struct

import google_crc32c
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event

from mtl_jax.experiment.run import train
from mtl_jax.runs.logs import LogWriter, read_lines
from mtl_jax.runs.storage import open_store
from tests.runs.helpers import interrupt, lines, trained, usual


def read_events(folder):
    """TFRecords, by their specification and with another library's checksum."""

    def checked(stream, size):
        content, crc = stream.read(size), struct.unpack("<I", stream.read(4))[0]
        plain = google_crc32c.value(content)
        assert crc == ((plain >> 15 | plain << 17) + 0xA282EAD8) % 2**32
        return content

    for path in sorted((folder / "tensorboard").iterdir()):
        assert "tfevents" in path.name
        with path.open("rb") as stream:
            while stream.peek(1):
                yield Event.FromString(checked(stream, struct.unpack("<Q", checked(stream, 8))[0]))


def test_lines_come_at_logging_steps_and_evaluations():
    logged = lines(trained(usual(train__trackers="tensorboard")))
    assert [line["step"] for line in logged] == [4, 8, 10, 12, 16, 20, 24, 28, 30]
    assert [line["step"] for line in logged if "dev/books/accuracy" in line] == [10, 20, 30]
    for line in logged:
        losses = [value for name, value in line.items() if name.startswith("loss/")]
        assert min(losses) - 1e-5 <= line["loss"] <= max(losses) + 1e-5


def test_events_hold_each_line_once_even_after_going_back_to_an_earlier_checkpoint(tmp_path):
    interrupt(usual(train__trackers="tensorboard"), tmp_path, 25)
    (tmp_path / "checkpoints/25/commit_success.txt").unlink()
    train(usual(train__trackers="tensorboard"), tmp_path)
    events = [event for event in read_events(tmp_path) if event.HasField("summary")]
    for event, line in zip(events, read_lines(open_store(tmp_path)), strict=True):
        scalars = {value.tag: value.simple_value for value in event.summary.value}
        assert {"step": event.step, **scalars} == pytest.approx(line)


def test_tensorboard_reads_the_curves(tmp_path):
    writer = LogWriter(open_store(tmp_path))
    for step in (4, 8):
        writer.add([{"step": step, "loss": 1 / step}])
        writer.flush()
    curve = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [(point.step, point.value) for point in curve] == [(4, 0.25), (8, 0.125)]
