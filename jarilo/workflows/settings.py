"""The settings of a training run."""

import dataclasses
import difflib
import importlib.util
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jarilo import validation
from jarilo.cluster import Group
from jarilo.cluster.group import DEFAULT_DEADLINE
from jarilo.compression.aggregation import collectives
from jarilo.compression.aggregation.feedback import RULES
from jarilo.compression.codec import as_tree
from jarilo.devices import Device
from jarilo.errors import JariloError, JariloTypeError, JariloValueError
from jarilo.random import MAX_SEED
from jarilo.storage import PathLike
from jarilo.units.rates import Schedule, WarmupConstantDecay
from jarilo.units.updates import AdamWUpdate, LAMBUpdate, LANSUpdate, SGDUpdate
from jarilo.workflows import defaults

OPTIMIZERS = {"sgd": SGDUpdate, "adamw": AdamWUpdate, "lamb": LAMBUpdate, "lans": LANSUpdate}
FEEDBACKS = ("auto", *RULES)
COLLECTIVES = ("auto", *collectives.COLLECTIVES)
# GradientCompressor's keywords of the same names. None leaves it its own default.
COMPRESSOR_OPTIONS = ("scope", "dense_steps", "dense_below")
# Names from elsewhere that are too unlike ours to pass for misspellings.
_OTHER_NAMES = {
    "learning_rate": "lr",
    "gradient_moment": "momentum",
    "codec": "compress",
    "clip_norm": "max_grad_norm",
}


def as_path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not value:
        raise JariloTypeError(f"{name} must be a path, not {value!r}")
    return Path(value)


@dataclass(frozen=True)
class Settings:
    """The keywords of `fit`. A workflow's constructor takes them too, as its defaults."""

    epochs: int | None = None  # by default, from the size of the data
    steps: int | None = None  # takes the place of epochs
    batch_size: int = 128  # the samples of a step
    accumulate: int = 1  # the minibatches into which they are cut
    optimizer: str = "lans"
    lr: float | Mapping[str, float] | None = None  # the peak rate, or one for each optimizer
    weights_decay: float | Mapping[str, float] = 0.0  # likewise; biases have none
    momentum: float = 0.9  # of sgd
    max_grad_norm: float | None = None  # of all gradients together
    schedule: Callable[[int], Schedule] = WarmupConstantDecay  # given the number of steps
    patience: int | None = None  # epochs to wait for a better validation loss
    compress: str | None = None  # A Codec, an Encoder or a Stage is kept as its spec.
    feedback: str = "auto"
    scope: str | None = None  # "tensor" or "model": what a codec's k is a share of
    dense_steps: int | None = None  # the first steps are not compressed
    dense_below: int | None = None  # nor are tensors with fewer values
    workers: int | Group | None = None  # by default, as many as mpiexec or srun has started
    collective: str = "auto"
    deadline: float = DEFAULT_DEADLINE  # the seconds for which a worker may be silent
    backend: str | Device | None = None
    dtype: str = "float32"
    seed: int = 0
    shuffle: bool = True
    out: PathLike | None = None
    snapshot_every: int | None = None
    resume: bool = False
    progress: bool = True
    profile: bool = False  # time each unit and kernel
    tensorboard: bool = False  # scalars go into the folder "tensorboard" in out
    fuse: bool = True  # units do their neighbours' work, and Arrays share memory

    def __post_init__(self) -> None:
        def keep(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        for name in ("batch_size", "accumulate"):
            keep(name, validation.integer(name, getattr(self, name)))
        counts = {
            "epochs": 1,
            "steps": 1,
            "snapshot_every": 1,
            "patience": 0,
            "dense_steps": 0,
            "dense_below": 0,
        }
        for name, least in counts.items():
            if getattr(self, name) is not None:
                keep(name, validation.integer(name, getattr(self, name), least=least))
        if self.accumulate > self.batch_size:
            raise JariloValueError(
                f"accumulate cuts a batch into minibatches, so it cannot be {self.accumulate} "
                f"with a batch_size of {self.batch_size}"
            )
        if self.max_grad_norm is not None:
            keep("max_grad_norm", validation.number("max_grad_norm", self.max_grad_norm, above=0))
        if self.scope is not None:
            validation.choice("scope", self.scope, ("tensor", "model"))
        keep("seed", validation.integer("seed", self.seed, least=0, most=MAX_SEED))
        keep("dtype", validation.real_dtype("dtype", self.dtype).name)
        validation.choice("optimizer", self.optimizer, OPTIMIZERS)
        feedback = "none" if self.feedback is None else self.feedback
        keep("feedback", validation.choice("feedback", feedback, FEEDBACKS))
        if not isinstance(self.workers, Group | None):
            keep("workers", validation.integer("workers", self.workers))
        validation.choice("collective", self.collective, COLLECTIVES)
        keep("deadline", validation.number("deadline", self.deadline, above=0))
        for name in ("lr", "weights_decay"):
            given = getattr(self, name)
            for optimizer, value in given.items() if isinstance(given, Mapping) else ():
                validation.choice(f"a key of {name}", optimizer, OPTIMIZERS)
                validation.number(f"{name} for {optimizer}", value, least=0)
            self._for_optimizer(name)
        keep("momentum", validation.number("momentum", self.momentum, least=0, below=1))
        for name in ("shuffle", "resume", "progress", "profile", "tensorboard", "fuse"):
            keep(name, bool(validation.choice(name, getattr(self, name), (True, False))))
        if self.tensorboard and importlib.util.find_spec("tensorboard") is None:
            raise JariloError(
                "tensorboard needs the package of that name: in Jarilo's checkout, run "
                "pip install '.[tensorboard]'"
            )
        if self.compress is not None:
            keep("compress", None if self.compress == "none" else as_tree(self.compress).spec)
        if self.out is not None:
            keep("out", as_path("out", self.out))

    @property
    def given_rate(self) -> float | None:
        return self._for_optimizer("lr")

    @property
    def rate(self) -> float:
        """A default may depend on the run's length, which `completed` settings know."""
        given = self.given_rate
        return defaults.rate(self.optimizer, self.steps or 1) if given is None else given

    @property
    def decay(self) -> float:
        return self._for_optimizer("weights_decay") or 0.0

    @property
    def compressor_options(self) -> dict[str, Any]:
        return {name: x for name in COMPRESSOR_OPTIONS if (x := getattr(self, name)) is not None}

    def _for_optimizer(self, name: str) -> float | None:
        given = getattr(self, name)
        value = given.get(self.optimizer) if isinstance(given, Mapping) else given
        return None if value is None else validation.number(name, value, least=0)

    def steps_for(self, samples: int) -> int:
        """The length of a run on so many training samples."""
        return self.steps or self._epochs_for(samples) * -(-samples // self.batch_size)

    def completed(self, samples: int, earlier_steps: int, depth: int) -> "Settings":
        """With what the data, the model and the other settings have been left to decide."""
        if (rate := self.given_rate) is None:
            steps = self.steps_for(samples)
            most = defaults.most_rate(samples, steps / -(-samples // self.batch_size))
            rate = defaults.rate(self.optimizer, earlier_steps + steps, depth, most)
        schedule, epochs = self.schedule, self._epochs_for(samples)
        if schedule is WarmupConstantDecay and self.patience is not None:
            schedule = defaults.LimitedWarmup(defaults.PATIENT_WARMUP)
        return dataclasses.replace(self, epochs=epochs, lr=rate, schedule=schedule)

    def _epochs_for(self, samples: int) -> int:
        return self.epochs or defaults.epochs(samples, self.batch_size)

    def schedule_for(self, steps: int) -> Schedule:
        advice = (
            "schedule must make a schedule from a run's number of steps, as WarmupCosine and "
            f"`lambda steps: Fixed()` do; {self.schedule!r} does not"
        )
        try:
            schedule = self.schedule(steps)
        except TypeError as error:
            raise JariloTypeError(f"{advice} ({error})") from error
        if not callable(schedule):
            raise JariloTypeError(advice)
        return schedule

    def override(self, changes: Mapping[str, Any]) -> "Settings":
        known = [field.name for field in dataclasses.fields(self)]
        for name in changes:
            if name not in known:
                close = difflib.get_close_matches(_OTHER_NAMES.get(name, name), known, 1)
                advice = f"did you mean {close[0]}?" if close else f"there are {', '.join(known)}"
                raise JariloTypeError(f"there is no training setting {name!r}: {advice}")
        if "epochs" in changes and changes.get("steps") is not None:
            raise JariloValueError("give epochs or steps, not both")
        length: dict[str, Any] = {"steps": None} if "epochs" in changes else {}
        return dataclasses.replace(self, **{**length, **changes})
