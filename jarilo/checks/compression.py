"""The rows for GradientCompressor. Its messages must agree with numpy's byte for byte."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jarilo.checks.case import SINGLE, Case, Results, Trial
from jarilo.devices import Array, Shape, pack
from jarilo.units.compressor import GradientCompressor

SHAPES = [(3, 5, 7), (1,), (0,), (4201,), (33,)]


def compressor_for(
    trial: Trial,
    shapes: Sequence[Shape],
    *,
    half: bool = False,
    packed: bool = True,
    seed: int = 2**40 + 7,
    **settings: Any,
) -> GradientCompressor:
    """One that is ready to run, on gradients of these shapes."""
    unit = GradientCompressor(None, seed=seed, **settings)
    unit.gradients = [Array.zeros(shape, np.float16 if half else trial.dtype) for shape in shapes]
    if packed:
        pack(unit.gradients)
    unit.initialize(trial.device)
    return unit


def _normal(trial: Trial, shape: Shape) -> Array:
    return trial.normal(*shape)


def _few_magnitudes(trial: Trial, shape: Shape) -> Array:
    return Array(trial.random.integers(-2, 3, shape).astype(trial.dtype))


def _case(
    codec: str,
    feedback: str = "auto",
    scope: str = "tensor",
    *,
    draw: Callable[[Trial, Shape], Array] = _normal,
    half: bool = False,
    spoil: bool = False,
    note: str = "",
    primary: bool = False,
    **settings: Any,
) -> Case:
    def run(trial: Trial) -> Results:
        unit = compressor_for(
            trial, SHAPES, half=half, codec=codec, feedback=feedback, scope=scope, **settings
        )
        gradients, results = unit.gradients, {}
        for step in range(2):
            for gradient in gradients:
                gradient.assign(draw(trial, gradient.shape))
            if spoil and step == 0:
                gradients[1].assign(np.inf)
            unit.run()
            results[f"message {step}"] = np.frombuffer(unit.message(), np.uint8)
            results |= {f"gradient {i} of step {step}": g.numpy() for i, g in enumerate(gradients)}
        state = unit.state().items()
        return results | {name: value for name, value in state if isinstance(value, np.ndarray)}

    dtypes = SINGLE if half else Case.dtypes
    return Case(f"compressor {codec} {feedback} {scope} {note}".strip(), run, dtypes, primary)


CASES = [
    _case("identity"),
    _case("identity", "ef", packed=False, note="separate"),
    _case("topk(0.02)"),
    _case("topk(0.02)", spoil=True, note="infinite"),
    _case("topk(0.02)", spoil=True, note="infinite, partly dense", dense_below=40),
    _case("topk(40)", "none", "model", draw=_few_magnitudes, note="ties"),
    _case("topk(0.3)", half=True, note="float16"),
    _case("randk(0.1)"),
    _case("randk(50)", "ef", "model"),
    _case("topk(0.1) | randk(0.5)"),
    _case("randk(20)", "diana", spoil=True, note="infinite", dense_below=40, primary=True),
]
