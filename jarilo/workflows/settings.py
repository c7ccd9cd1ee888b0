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
BACKEND_HELP = "auto, numpy, ocl[:PLATFORM:DEVICE] or cuda[:N]; by default $JARILO_BACKEND or auto"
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


def flag(default: Any, help: str, metavar: str | None = None, **parsing: Any) -> Any:
    """A setting that the command line takes too. `parsing` is argparse's `type` or `choices`."""
    metadata = {"help": help, **({"metavar": metavar} if metavar else {}), **parsing}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    """The keywords of `fit`. A workflow's constructor takes them too, as its defaults."""

    epochs: int | None = flag(None, "the run's length; by default from the data", "N", type=int)
    steps: int | None = flag(None, "the same, in training steps", "N", type=int)
    batch_size: int = flag(128, "the samples in a step", "N", type=int)
    accumulate: int = flag(1, "take each batch in K parts, to save memory", "K", type=int)
    optimizer: str = flag("lans", "the rule that updates the weights", choices=OPTIMIZERS)
    # These two may have a value for each optimizer. Biases have no decay.
    lr: float | Mapping[str, float] | None = flag(None, "the peak learning rate", "X", type=float)
    weights_decay: float | Mapping[str, float] = 0.0
    momentum: float = 0.9  # of sgd
    max_grad_norm: float | None = flag(None, "clip the whole gradient's length", "X", type=float)
    schedule: Callable[[int], Schedule] = WarmupConstantDecay  # given the number of steps
    patience: int | None = None  # epochs to wait for a better validation loss
    compress: str | None = flag(None, "a codec, such as 'topk(0.01)', or none", "SPEC")
    feedback: str = flag("auto", "auto is ef for a biased codec", choices=FEEDBACKS)
    scope: str | None = flag(None, "what a codec works on", choices=("tensor", "model"))
    dense_steps: int | None = flag(None, "compress only after N steps", "N", type=int)
    dense_below: int | None = flag(None, "keep tensors of fewer values dense", "N", type=int)
    workers: int | Group | None = flag(None, "ranks here; mpiexec needs none", "N", type=int)
    collective: str = flag("auto", "how workers sum their gradients", choices=COLLECTIVES)
    deadline: float = flag(DEFAULT_DEADLINE, "a worker's longest silence", "SECONDS", type=float)
    backend: str | Device | None = flag(None, BACKEND_HELP, "B")
    dtype: str = flag("float32", "the type to compute in", choices=("float32", "float64"))
    seed: int = flag(0, "of the weights, the order and codecs", "N", type=int)
    shuffle: bool = True
    out: PathLike | None = flag(None, "where snapshots and results are written", "DIR")
    snapshot_every: int | None = flag(None, "as well as each epoch", "STEPS", type=int)
    resume: bool = flag(False, "go on with the work in DIR")
    progress: bool = True
    profile: bool = flag(False, "time each unit and kernel")
    tensorboard: bool = flag(False, "log scalars beside the snapshots")
    fuse: bool = flag(True, "let each unit do its own work, into Arrays of its own")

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
