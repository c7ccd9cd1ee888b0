"""Scalars for TensorBoard, in the files of its own writer."""

import io
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from jarilo.report.overview import Json
from jarilo.storage import PathLike

FOLDER = "tensorboard"
_FILES = "events.out.tfevents.{}.jarilo"


class EventFile:
    """Each process writes the whole run into a new file and empties the older ones.

    So what a killed run has logged beyond its snapshot does not come twice. They are not removed,
    since a TensorBoard that is watching one would never move on to the next.
    """

    def __init__(self, out: PathLike) -> None:
        self._path = Path(out, FOLDER, _FILES.format(f"{time.time():.6f}"))
        self._points, self._records, self._is_begun = 0, 0, False

    def update(self, curve: Sequence[Json], history: Sequence[Json]) -> None:
        """Add what is new in the run's curve and history."""
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.summary.writer.record_writer import RecordWriter

        times = {point["step"]: point["time"] for point in curve}
        contents = io.BytesIO()
        writer = RecordWriter(contents)
        if not self._is_begun:
            header = Event(wall_time=time.time(), file_version="brain.Event:2")
            # From its second start on, a TensorBoard forgets what it has read of the run.
            start = Event(wall_time=time.time(), session_log=SessionLog(status=SessionLog.START))
            for event in (header, start, start):
                writer.write(event.SerializeToString())
        for step, tag, value in sorted(_scalars(curve[self._points :], history[self._records :])):
            summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
            event = Event(wall_time=times.get(step, time.time()), step=step, summary=summary)
            writer.write(event.SerializeToString())
        if not self._is_begun:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            for older in self._path.parent.glob(_FILES.format("*")):
                older.write_bytes(b"")
        with self._path.open("ab") as file:
            file.write(contents.getvalue())
        self._points, self._records, self._is_begun = len(curve), len(history), True


def _scalars(curve: Sequence[Json], history: Sequence[Json]) -> Iterator[tuple[int, str, float]]:
    for point in curve:
        yield point["step"], "loss/steps", point["loss"]
    for record in history:
        for name, value in record.items():
            split, _, metric = name.partition("_")
            if name not in ("epoch", "step") and isinstance(value, int | float):
                is_of_split = metric and split in ("train", "validation", "test")
                yield record["step"], f"{metric}/{split}" if is_of_split else name, value
