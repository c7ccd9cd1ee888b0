"""Pacer: a unit that lets a benchmark look in on a real training run."""

from collections.abc import Callable

from jarilo import StandardWorkflow, Unit


class Pacer(Unit):
    """After `first` steps, and then every `every`, it waits for the device and calls `pause`."""

    def __init__(
        self, workflow: StandardWorkflow, pause: Callable[[], None], *, first: int, every: int
    ) -> None:
        super().__init__(workflow)
        self._pause, self._left, self._every = pause, first, every
        self.link_from(workflow.input)

    def run(self) -> None:
        if self._left == 0:
            assert self.device is not None
            self.device.sync()
            self._pause()
            self._left = self._every
        self._left -= 1
