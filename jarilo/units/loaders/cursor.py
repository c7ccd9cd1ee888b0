"""The loader's place in a pass, and a rank's part of it. `advance` in loader.cl keeps step."""

from typing import NamedTuple


class Cursor(NamedTuple):
    """Where a step's samples start in the order, and how far into each share the loader is."""

    start: int = 0
    end: int = 0
    training: bool = False
    rows_done: int = 0

    @property
    def samples_left(self) -> int:
        return self.end - self.start

    @property
    def starts_step(self) -> bool:
        return self.training and not self.rows_done

    def share(self, *, batch_size: int, rows: int, rank: int, ranks: int) -> "Share":
        """The next minibatch, of at most `rows` samples, of one rank."""
        most = batch_size if self.training else min(batch_size, rows * ranks)
        count, done = min(most, self.samples_left), self.rows_done
        first, end = (-(-count * each // ranks) for each in (rank, rank + 1))
        first += done
        samples = slice(self.start + first, self.start + min(end, first + rows))
        if (done + rows) * ranks < count:
            return Share(samples, first, count, rows * ranks, self._replace(rows_done=done + rows))
        following = self._replace(start=self.start + count, rows_done=0)
        return Share(samples, first, count, count - done * ranks, following)


class Share(NamedTuple):
    samples: slice  # of the order
    first_row: int  # within the step
    step_size: int
    global_size: int  # of all ranks' minibatches
    following: Cursor
