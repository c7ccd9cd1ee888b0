"""What a finished run reports, in `result` and in result.json."""

import hashlib
from collections.abc import Sequence
from typing import Any

from jarilo.devices import Array
from jarilo.units import Decision, GradientCompressor
from jarilo.units.updates import Update


def report(decision: Decision, weights: Sequence[Array]) -> dict[str, Any]:
    assert decision.device is not None
    digest = hashlib.sha256()
    for array in weights:
        digest.update(array.numpy().tobytes())
    scores = decision.history[-1]
    sent = sum(unit.bytes_per_step for unit in decision.root.units_of(GradientCompressor))
    trained = [x for unit in decision.root.units_of(Update) for x in unit.gradients] or weights
    return {
        "backend": decision.device.backend,
        "device": decision.device.name,
        "parameters": sum(array.size for array in weights),
        "steps": decision.loader.step,
        "workers": decision.loader.ranks,
        **{name: value for name, value in scores.items() if name not in ("epoch", "step")},
        "train_seconds": decision.stopwatch.seconds,
        "step_ms": decision.stopwatch.step_ms,
        "bytes_per_step": sent or sum(array.nbytes for array in trained),
        "weights_sha256": digest.hexdigest(),
    }
