"""A 1-D convolutional net that classifies signals: your own, or four waveforms in noise."""

import numpy as np

from jarilo import StandardWorkflow
from jarilo.data import Dataset, Split, read_arrays
from jarilo.units import All2All, BatchNorm, Conv1D, GlobalAvgPooling, Layer, MaxPooling1D


def waveforms(count: int, length: int) -> Dataset:
    """Each has a random pitch and phase, and a second channel of pure noise."""
    random = np.random.default_rng(0)
    cycles = random.uniform(3, 9, (count, 1)) * np.linspace(0, 1, length)
    phase = (cycles + random.random((count, 1))) % 1
    forms = {
        "sine": np.sin(2 * np.pi * phase),
        "square": np.sign(phase - 0.5),
        "sawtooth": 2 * phase - 1,
        "pulses": 2.0 * (phase < 0.2) - 0.4,
    }
    kinds = np.arange(count) % len(forms)
    signals = random.normal(0, 0.5, (count, length, 2))
    signals[..., 0] += np.choose(kinds[:, np.newaxis], list(forms.values()))
    return Dataset(Split(signals, np.array(list(forms))[kinds]))


def workflow(
    data: str | None = None, count: int = 4000, length: int = 256, width: int = 16
) -> StandardWorkflow:
    """`data` is an .npz file with signals of (samples, length, channels), and their labels."""
    signals = waveforms(count, length) if data is None else read_arrays(data)
    if signals.test is None:
        signals = signals.split(test=0.2)
    wf = StandardWorkflow(input_shape=signals.input_shape, data=signals, epochs=10, batch_size=32)
    x: Layer = wf.input
    for stage, (kx, sliding) in enumerate([(9, 2), (5, 1), (5, 1)]):
        conv = Conv1D(
            wf, n_kernels=width << stage, kx=kx, sliding=sliding, padding="same", include_bias=False
        )
        x = MaxPooling1D(wf, kx=2)(BatchNorm(wf, activation="relu")(conv(x)))
    All2All(wf, outputs=signals.outputs)(GlobalAvgPooling(wf)(x))
    return wf
