"""The length and the rate of a run that names none. `benchmarks.optimizers` compares them."""

import math
from dataclasses import dataclass

from jarilo import validation
from jarilo.units.rates import Schedule, WarmupConstantDecay
from jarilo.units.updates import Update

# With `patience`, the length may be a mere limit, of which a tenth would never be reached.
PATIENT_WARMUP = 1000

_SAMPLES_SEEN, _LEAST_EPOCHS, _MOST_EPOCHS, _LEAST_STEPS = 2_000_000, 3, 30, 300
_DISTANCE, _LEAST_RATE, _MOST_RATE = 0.6, 0.002, 0.05
_SHALLOW = 4  # layers
# Of all layers together. A ResNet-18 without BatchNorm falls to chance at nine times this.
_FRAGILE_CHANGE = 0.04
_STURDY = 2  # So many of those layers bear the usual rate of AdamW or SGD.
_RATE_PER_ROOT_SAMPLE, _RATE_TIMES_EPOCHS = 0.0003, 0.2


@dataclass(frozen=True)
class LimitedWarmup:
    """The default schedule, with at most so many steps of warmup."""

    most_warmup: int | None

    def __call__(self, steps: int) -> Schedule:
        if self.most_warmup is None:
            return WarmupConstantDecay(steps)
        share = validation.integer("most_warmup", self.most_warmup) / steps
        return WarmupConstantDecay(steps, min(share, WarmupConstantDecay.warmup))


def epochs(samples: int, batch_size: int) -> int:
    """A large set gets few epochs, and a small one enough to make some hundred steps."""
    by_samples = min(max(_SAMPLES_SEEN // samples, _LEAST_EPOCHS), _MOST_EPOCHS)
    return max(by_samples, math.ceil(_LEAST_STEPS / math.ceil(samples / batch_size)))


def most_rate(examples: float, epochs: float) -> float:
    """At a higher one, many passes over a small set learn its noise."""
    return max(_RATE_PER_ROOT_SAMPLE * math.sqrt(examples), _RATE_TIMES_EPOCHS / epochs)


def rate(
    optimizer: type[Update],
    steps: int,
    depth: int = 1,
    most: float = math.inf,
    fragile_layers: int = 0,
) -> float:
    """Normalized steps have a set length, however noisy the gradient is.

    So the noise of a run adds up as the rate times the root of its steps, which is held level.
    It also adds up over the `depth` of layers that a sample cannot pass by. The `steps` include
    those of earlier fits. In pretrained `fragile_layers`, which no normalization follows, the
    changes multiply.
    """
    if not optimizer.normalizes_steps:
        usual = optimizer.hyperparameters["learning_rate"].default
        return float(
            f"{usual * _STURDY / fragile_layers:.2g}" if fragile_layers > _STURDY else usual
        )
    level = min(_DISTANCE / math.sqrt(steps * max(depth / _SHALLOW, 1)), most)
    ceiling = _FRAGILE_CHANGE / fragile_layers if fragile_layers > 1 else _MOST_RATE
    return float(f"{min(max(level, _LEAST_RATE), ceiling):.2g}")
