"""Counters: what a GradientCompressor, an Exchange or a CodecState has sent."""

from jarilo.compression.aggregation.aggregator import Aggregator


class Counters:
    """All count real messages, for one worker: the mean of several. Reading waits for the device.

    The last four are those of MARINA's published code, and count in full floats.
    """

    _aggregator: Aggregator | None = None
    _reset_at: tuple[int, float] = (0, 0)  # steps, bytes

    @property
    def bytes_sent(self) -> float:
        """The length of all messages so far."""
        return self._sent(0)

    @property
    def payload_bits(self) -> float:
        """The bits of all messages so far, without their headers and padding."""
        return self._sent(1)

    @property
    def bytes_per_step(self) -> float:
        """The mean, or 0 before the first step."""
        return self.bytes_sent / max(self._steps, 1)

    @property
    def last_input_advance(self) -> int:
        return self._size if self._steps > self._reset_at[0] else 0

    @property
    def last_need_to_send_advance(self) -> float:
        step = self._aggregator.last_step() if self._aggregator else None
        if not (self._aggregator and step and self.last_input_advance):
            return 0.0
        workers = self._aggregator.workers
        return self._floats(sum(map(step.last_bytes, range(workers))) / workers)

    @property
    def total_input_components(self) -> int:
        return self._size * (self._steps - self._reset_at[0])

    @property
    def really_need_to_send_components(self) -> float:
        return self._floats(self.bytes_sent - self._reset_at[1])

    def reset_stats(self) -> None:
        """Set those four to 0."""
        self._reset_at = self._steps, self.bytes_sent

    resetStats = reset_stats

    @property
    def _steps(self) -> int:
        return self._aggregator.steps if self._aggregator else 0

    @property
    def _size(self) -> int:
        return sum(tensor.size for tensor in self._aggregator.tensors) if self._aggregator else 0

    def _floats(self, nbytes: float) -> float:
        return nbytes / self._aggregator.dtype.itemsize if self._aggregator else 0.0

    def _sent(self, column: int) -> float:
        if self._aggregator is None:
            return 0
        total, workers = int(self._aggregator.sent()[column]), self._aggregator.workers
        return total / workers if total % workers else total // workers
