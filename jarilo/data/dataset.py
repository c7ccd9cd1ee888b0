"""Samples held in memory, in the form in which their files hold them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jarilo import validation
from jarilo.errors import JariloTypeError, JariloValueError

SPLIT_NAMES = ("train", "validation", "test")


def as_samples(name: str, values: ArrayLike, *, text: bool = False) -> NDArray[Any]:
    """`values` as an array with a row for each sample: finite numbers, or `text` if allowed."""
    try:
        samples = np.asarray(values)
        if samples.dtype == object:
            # As pandas hands over a column: let numpy find the type of what is inside.
            samples = np.array(samples.tolist())
    except ValueError as error:
        raise JariloValueError(f"{name} must all have one shape: {error}") from error
    if text and samples.dtype.kind in "UO":
        _refuse_gaps(name, np.asarray(values, object))
    if samples.dtype.kind not in ("biufU" if text else "biuf"):
        raise JariloTypeError(f"{name} must be numbers{' or text' * text}, not {samples.dtype}")
    if samples.ndim == 0:
        raise JariloValueError(f"{name} must have a row for each sample, not be one value")
    if samples.dtype.kind == "f" and not (finite := np.isfinite(samples)).all():
        place = np.unravel_index(finite.argmin(), samples.shape)
        raise JariloValueError(f"{name} must be finite, but sample {place[0]} has {samples[place]}")
    return samples


def _refuse_gaps(name: str, items: NDArray[Any]) -> None:
    """Among text, numpy spells a missing value out, and "nan" would become a class."""
    for place, item in np.ndenumerate(np.atleast_1d(items)):
        if item is None or (isinstance(item, float | np.floating) and not np.isfinite(item)):
            raise JariloValueError(f"{name} must all be there, but sample {place[0]} has {item}")


class Split:
    """Inputs with their labels or target values. Without those, each input is its own target."""

    def __init__(self, inputs: ArrayLike, targets: ArrayLike | None = None) -> None:
        self.inputs = as_samples("the inputs", inputs)
        self.targets = None if targets is None else as_samples("the targets", targets, text=True)
        if not self.inputs.size:
            raise JariloValueError(
                f"there are no samples: the inputs have shape {self.inputs.shape}"
            )
        if self.targets is not None and len(self.targets) != len(self):
            raise JariloValueError(f"there are {len(self)} inputs but {len(self.targets)} targets")

    def __len__(self) -> int:
        return len(self.inputs)


@dataclass(frozen=True)
class Dataset:
    """A training split and the splits that judge it.

    An RMSE is reported as a share of `full_scale`, which is 255 for 8-bit pictures. In training, each
    image is mirrored by chance if `flip` is set, and moved by up to `shift` pixels along each axis.
    """

    train: Split
    validation: Split | None = None
    test: Split | None = None
    full_scale: float = 1.0
    flip: bool = False
    shift: int = 0

    def __post_init__(self) -> None:
        validation.number("full_scale", self.full_scale, above=0)
        validation.switch("flip", self.flip)
        validation.integer("shift", self.shift, least=0, most=2**20)
        if not all(isinstance(split, Split) for split in [self.train, *self.splits.values()]):
            raise JariloTypeError("the parts of a Dataset must be Splits: Split(inputs, targets)")
        for name, split in self.splits.items():
            if (split.targets is None) != (self.train.targets is None):
                raise JariloValueError(f"of the train and {name} splits, only one has targets")
            for part in ("inputs", "targets"):
                ours, theirs = (_sample_shape(getattr(s, part)) for s in (self.train, split))
                if ours != theirs:
                    raise JariloValueError(
                        f"a sample's {part} have shape {theirs} in the {name} split, "
                        f"but {ours} in the train split"
                    )

    @property
    def splits(self) -> dict[str, Split]:
        """The splits that are there, by name, in the order in which an epoch serves them."""
        return {name: split for name in SPLIT_NAMES if (split := getattr(self, name)) is not None}

    def augmented(self, *, flip: bool = False, shift: int = 0) -> "Dataset":
        """The same images, flipped and shifted anew at each training step."""
        return replace(self, flip=flip, shift=shift)

    def without_targets(self) -> "Dataset":
        """The same inputs for an autoencoder."""
        bare: dict[str, Any] = {name: Split(split.inputs) for name, split in self.splits.items()}
        return replace(self, **bare)


def _sample_shape(samples: NDArray[Any] | None) -> tuple[int, ...]:
    """A column of single values is as good as a flat list of them."""
    return () if samples is None or samples.shape[1:] == (1,) else samples.shape[1:]
