"""Update: what every optimizer does around its own rule."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from jarilo.devices import Array, Launch, Program, Shape
from jarilo.devices.chunks import Batch
from jarilo.devices.source import Defines
from jarilo.errors import DivergenceError, GraphError, JariloTypeError, JariloValueError
from jarilo.graph import AcceleratedUnit, Workflow
from jarilo.storage import State
from jarilo.units.updates import settings, tensors
from jarilo.units.updates.lengths import Values
from jarilo.units.updates.saved import Kept, check_saved
from jarilo.units.updates.settings import Columns, Numbers, Setting

_STEPS_TAKEN, _MASKED, _CULPRIT, _STEPS_BEFORE = range(4)  # in `_status`, as in update.inc
_LARGEST_HALF = float(np.finfo(np.float16).max)


class Update(AcceleratedUnit):
    """Moves `weights` along `gradients`: parallel lists of Arrays, packed or separate.

    Settings may change between runs. `rate_scale` is None, or an Array of one value that multiplies
    every learning rate. float16 tensors are updated through float32 master copies.

    A step with a gradient that is not finite is skipped whole, and `check_finite` reports it. Until
    then, a unit that a workflow runs (one with a control link to it) skips all later steps too.
    `tensor_names`, if set, serve in messages.
    """

    view_group = "TRAINER"
    compiled_in = ("rate_scale",)
    result_attrs = ()  # The weights are for the next step.

    _rule: ClassVar[str]  # its name in a saved state
    _source: ClassVar[str]
    # The attributes that hold the rule's two values for each weight, as lists of Arrays.
    _slots: ClassVar[tuple[str, str]]
    _settings: ClassVar[Mapping[str, Setting]] = {
        "learning_rate": Setting(settings.number(least=0), per_tensor=True),
        "weights_decay": Setting(settings.number(least=0), per_tensor=True),
    }

    weights: Sequence[Array]
    gradients: Sequence[Array]

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        learning_rate: Numbers,
        weights_decay: Numbers,
        name: str | None = None,
    ) -> None:
        super().__init__(workflow, name=name)
        self.demand("weights", "gradients")
        self.learning_rate, self.weights_decay = learning_rate, weights_decay
        self.rate_scale: Array | None = None
        self.tensor_names: Sequence[str] | None = None
        self._status = Array.zeros(4, np.int32)
        self._halts, self._halts_sent = Array.zeros(1, np.int32), False
        self._masters: list[Array] = []
        self._half_masters: list[Array] = []
        self._shapes: list[Shape] = []

    @property
    def step_count(self) -> int:
        """How many updates have been made. This waits for the device."""
        return int(self._status.numpy()[_STEPS_TAKEN])

    def prepare(self) -> None:
        self._dtype = tensors.check_pairs(self.weights, self.gradients)
        if self.tensor_names is not None and len(self.tensor_names) != len(self.weights):
            raise JariloValueError(
                f"there are {len(self.weights)} weights but {len(self.tensor_names)} tensor_names"
            )
        self._rate_scale = self._checked_rate_scale()
        self._table = Array()
        self._given: list[Any] = []
        self._tensor_count = len(self.weights)
        self._send_settings()
        if (shapes := [weight.shape for weight in self.weights]) != self._shapes:
            self._status.assign(0)
            self._shapes, self._half_masters = shapes, []
        for slot in self._slots:
            setattr(self, slot, tensors.companions(getattr(self, slot), self.weights, self._dtype))
        halves = [weight for weight in self.weights if weight.dtype == np.float16]
        self._half_masters = tensors.companions(self._half_masters, halves, self._dtype)
        for master, weight in zip(self._half_masters, halves, strict=True):
            master.assign(_reconciled(master.numpy(), weight.numpy()))
        masters = iter(self._half_masters)
        self._masters = [next(masters) if w.dtype == np.float16 else w for w in self.weights]

    def _checked_rate_scale(self) -> Array:
        if self.rate_scale is None:
            return Array(np.ones(1, self._dtype))
        scale = self.require_array("rate_scale")
        if (scale.size, scale.dtype) != (1, self._dtype):
            raise JariloTypeError(f"rate_scale must hold one {self._dtype} value, but is {scale}")
        return scale

    def run(self) -> None:
        if self.device is not None:
            self._send_settings()
            if (halts := self._is_scheduled()) != self._halts_sent:
                self._halts.assign(int(halts))
                self._halts_sent = halts
        super().run()

    def _is_scheduled(self) -> bool:
        """Whether a workflow runs it, and so is sure to call `check_finite` by the end."""
        return bool(self.links_from)

    def stop(self) -> None:
        self.check_finite()

    def check_finite(self) -> None:
        """Raise DivergenceError for the first bad gradient since the last call, and go on."""
        steps, _, culprit, before = self._status.numpy().tolist()
        if culprit:
            self._status.assign([steps, 0, 0, 0])
            skipped = "That step was skipped" if steps > before else "No weight has moved since"
            limit = self._gradient_limit()
            too_large = f" or exceeds {limit:.0e}" if limit < np.finfo(self._dtype).max else ""
            with self.blamed():
                raise DivergenceError(
                    f"at step {before + 1}, the gradient of {self._describe(culprit - 1)} is not "
                    f"finite{too_large}. {skipped}; try a lower learning rate"
                )

    def _gradient_limit(self) -> float:
        return float(np.finfo(self._dtype).max)

    def _describe(self, tensor: int) -> str:
        return f"tensor {tensor}" + (f" ({self.tensor_names[tensor]})" if self.tensor_names else "")

    # Settings

    def _read_settings(self, tensor_count: int | None = None) -> Columns:
        return {
            name: setting.read(name, getattr(self, name), tensor_count)
            for name, setting in self._settings.items()
        }

    def _derive(self, values: Columns) -> Columns:
        """The numbers that the rule works with, from the checked settings."""
        return values

    def _send_settings(self) -> None:
        given = [settings.snapshot(getattr(self, name)) for name in self._settings]
        with suppress(ValueError):  # Arrays inside a list do not compare. They are refused below.
            if given == self._given:
                return
        with self.blamed():
            columns = self._derive(self._read_settings(self._tensor_count))
            table = settings.tabulate(columns, self._tensor_count, self._dtype)
        self._table.assign(table)
        self._given, self._columns = given, list(columns)

    # State

    def state(self) -> State:
        self.check_finite()
        arrays = {name: array for name, (_, array) in self._tensor_state().items()}
        return {"settings": self._saved_settings(), "steps": self._status.view(0, (1,)), **arrays}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Take a saved `state` back, or refuse it and change nothing."""
        with self.blamed():
            own = self._tensor_state()
            check_saved(state, self._saved_settings(), own, self._slots)
            for name, (_, array) in own.items():
                array.assign(state[name])
            self._status.assign([np.asarray(state["steps"]).item(), 0, 0, 0])

    def _saved_settings(self) -> dict[str, Any]:
        values = self._read_settings()
        saved = {name: values[name] for name, setting in self._settings.items() if setting.saved}
        return {"optimizer": self._rule, **saved}

    def _tensor_state(self) -> Kept:
        if self.device is None:
            raise GraphError(f"{self.label} has no state before it is initialized")
        return {
            f"{kind}/{tensor}": (self._describe(tensor), array)
            for kind, arrays in {
                **{slot: getattr(self, slot) for slot in self._slots},
                "masters": self._masters,
            }.items()
            for tensor, array in enumerate(arrays)
            if array is not self.weights[tensor]
        }

    # numpy

    def numpy_run(self) -> None:
        status, limit = self._status.mem, self._dtype.type(self._gradient_limit())
        if status[_CULPRIT] and self._halts_sent:
            return
        gradients = [array.mem.astype(self._dtype, copy=False) for array in self.gradients]
        for tensor, gradient in enumerate(gradients):
            if not -limit <= gradient.min(initial=0) <= gradient.max(initial=0) <= limit:
                if not status[_CULPRIT]:
                    status[_CULPRIT], status[_STEPS_BEFORE] = 1 + tensor, status[_STEPS_TAKEN]
                return
        status[_STEPS_TAKEN] += 1
        # As on a device, weights that overflow show in the next gradient.
        with np.errstate(all="ignore"):
            for tensor, row in enumerate(self._table.mem):
                own = SimpleNamespace(**dict(zip(self._columns, row, strict=True)))
                own.learning_rate *= self._rate_scale.mem.flat[0]
                master, weights = self._masters[tensor].mem, self.weights[tensor].mem
                if weights.dtype == np.float16:
                    master[...] = _reconciled(master, weights)
                self._numpy_update(tensor, own, master, gradients[tensor])
                if weights.dtype == np.float16:
                    weights[...] = master.clip(-_LARGEST_HALF, _LARGEST_HALF, out=master)

    def _numpy_update(self, tensor: int, own: SimpleNamespace, w: Values, g: Values) -> None:
        """Move `w` in place. `own` holds this tensor's settings."""
        raise NotImplementedError

    # Kernels

    def kernel_init(self) -> None:
        slots = (getattr(self, slot) for slot in self._slots)
        lists = self._masters, self.weights, self.gradients, *slots
        self._chunks = tensors.chunk_table(self.kernel_device, *lists)
        self._programs = {dtype: self._build(dtype) for dtype in {w.dtype for w in self.weights}}
        self._peaks, self._squares = self._scratch(1), self._scratch(1)
        measures = (self._peaks, self._squares)
        for program, batch in self._batches():
            arguments = (batch.chunks, batch.buffers[2], *measures)
            self.launches.append(program.plan("measure_gradients", *arguments, groups=batch.groups))
        tables = (self._chunks.first_chunks, self._status, self._halts)
        limits = (self._chunks.chunk_count, self._gradient_limit())
        admit = self._any_program().plan("admit_step", *measures, *tables, *limits, groups=1)
        self.launches += [admit, *self._plan()]

    def _plan(self) -> list[Launch]:
        """The rule's own launches, which follow the check of the gradients."""
        raise NotImplementedError

    def _defines(self) -> Defines:
        columns = {f"SETTING_{name.upper()}": place for place, name in enumerate(self._columns)}
        return {"SETTINGS": len(columns), **columns}

    def _build(self, stored: np.dtype[Any]) -> Program:
        defines = {**self._defines(), "HALF": stored == np.float16}
        return Program(self.kernel_device, self._source, defines, self._dtype)

    def _any_program(self) -> Program:
        return self._programs[self.weights[0].dtype]

    def _batches(self) -> list[tuple[Program, Batch]]:
        return [(self._programs[batch.buffers[1].dtype], batch) for batch in self._chunks.batches]

    def _scratch(self, per_chunk: int) -> Array:
        return Array.zeros(per_chunk * self._chunks.chunk_count, self._dtype)

    def _over_chunks(self, kernel: str, *extra: Array) -> list[Launch]:
        """Launches that give `kernel` the tables, the five lists' buffers, and then `extra`."""
        tables = (self._table, self._status)
        return [
            program.plan(kernel, batch.chunks, *tables, *batch.buffers, *extra, groups=batch.groups)
            for program, batch in self._batches()
        ]

    def _over_tensors(self, kernel: str, *extra: Array) -> Launch:
        tables = (self._chunks.first_chunks, self._table)
        return self._any_program().plan(kernel, *tables, *extra, groups=len(self.weights))


def flush(values: Values, least: float | None = None) -> None:
    """Zero the values below `least`: by default the subnormals, which are slow."""
    least = np.finfo(values.dtype).smallest_normal if least is None else least
    values[(values < least) & (values > -least)] = 0


def _reconciled(master: Values, weights: Values) -> Values:
    """A float16 weight that is not its master, rounded, has been assigned, and replaces it."""
    with np.errstate(over="ignore"):
        return np.where(master.astype(np.float16) == weights, master, weights)
