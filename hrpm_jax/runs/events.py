"""Training curves for TensorBoard, written as they happen."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from hrpm_jax import hosts
from hrpm_jax.errors import RunError


@contextmanager
def scalar_log(checkpoint: Path) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    """A function that adds an update's values to a fresh event file beside a learner's checkpoint."""
    if not hosts.is_writer():
        yield lambda update, values: None
        return
    from tensorboardX.proto.event_pb2 import Event  # only a command that trains pays for this import
    from tensorboardX.record_writer import RecordWriter

    def add(update: int, values: Mapping[str, float]) -> None:
        summary = {"value": [{"tag": tag, "simple_value": value} for tag, value in values.items()]}
        writer.write(Event(wall_time=time.time(), step=update, summary=summary).SerializeToString())
        writer.flush()

    folder = checkpoint.resolve().parent / "tensorboard" / checkpoint.stem
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for earlier in folder.glob("events.out.tfevents.*.hrpm"):
            earlier.unlink()
        with closing(RecordWriter(str(folder / f"events.out.tfevents.{time.time_ns()}.hrpm"))) as writer:
            writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
            yield add
    except OSError as error:
        raise RunError(f"{folder}: cannot be written: {error}") from None
