"""Params: what a stage is told for one tensor in one round, and the random streams that gives."""

from typing import Any, NoReturn

from jarilo.errors import JariloValueError
from jarilo.random import MAX_SEED, Purpose, Stream

# Each stage of a tree has a range of the random stream's 2^32 blocks to itself.
MAX_STAGES = 16
_SENDER_STEP = 0xD1342543DE82EF95  # as in codec.inc


def first_block(stage_index: int) -> int:
    return stage_index * (2**32 // MAX_STAGES)


class Params(dict[str, Any]):
    """A dictionary with "seed", an adaptive stage's state, and what else `get_params` gives.

    A message adds "step", "sender", "tensor", "stage" and "contracts".
    """

    @property
    def shared(self) -> Stream:
        """Draws that are the same for all senders of a round, as a summable rotation needs."""
        return self._stream(self["seed"])

    @property
    def own(self) -> Stream:
        """Draws that are this sender's own, as rounding needs. Its decoder has them too."""
        return self._stream((int(self["seed"]) + self.get("sender", 0) * _SENDER_STEP) & MAX_SEED)

    @property
    def contracts(self) -> bool:
        """True under error feedback, where a small error is worth more than the lack of a bias."""
        return bool(self.get("contracts", False))

    def _stream(self, seed: int) -> Stream:
        place = self.get("step", 0), self.get("tensor", 0), first_block(self.get("stage", 0))
        return Stream(int(seed), Purpose.CODEC, *place)

    def __missing__(self, key: str) -> NoReturn:
        raise JariloValueError(
            f"a stage asks for the param {key!r}, and there are only {', '.join(self)}; "
            "a message's decoder has no state, so send what it needs as an output"
        )
