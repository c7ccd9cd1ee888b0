"""FullBatchLoader: minibatches from a data set on the device, or streamed to it."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from jarilo import validation
from jarilo.data import Dataset
from jarilo.data.lazy import memory_budget
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.transforms import Labels
from jarilo.devices import Array, KernelDevice
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.graph import AcceleratedUnit, Bool, Workflow
from jarilo.random import MAX_SEED, Purpose, Stream, philox
from jarilo.storage import State
from jarilo.units.loaders.cursor import Cursor, Share
from jarilo.units.loaders.prefetch import Prefetcher
from jarilo.units.loaders.sample_table import SampleTable, tables_of

_READ_AHEAD = 2  # minibatches


class FullBatchLoader(AcceleratedUnit):
    """Serves one minibatch a run. An epoch is a shuffled training pass, then validation, then test.

    A minibatch is the Arrays in `inputs` and `targets`, by name, and `minibatch_weights` if samples
    have weights. Ids and labels are int32. `minibatch_data` is the first input, `minibatch_labels`
    the first target that is a label, and `minibatch_targets` the first that is not.

    The Arrays always have the same number of rows. The last minibatch of a pass may use fewer,
    which `minibatch_size` tells the host and `valid_rows` the device; the spare rows hold zeros,
    with a label and an index of -1. After `max_steps` training minibatches, the epoch is cut short
    and the loader is `exhausted`. The order depends on `seed` and the epoch alone.
    A set that is too large to lie on the device `is_streamed`, which changes no result.

    A step's `batch_size` samples are cut into one contiguous share for each of the `ranks`, which
    may be empty, and each share into up to `accumulate` minibatches; `step_ended` marks the last.
    `global_minibatch_size` counts the latest minibatch of all ranks, and `global_rows` their whole
    step. `position` holds `step` and `first_row`, the place of this minibatch in its step.
    """

    view_group = "LOADER"
    result_attrs = (
        *("inputs", "targets", "minibatch_weights"),
        *("minibatch_data", "minibatch_targets", "minibatch_labels"),
    )

    def __init__(
        self,
        workflow: Workflow | None,
        *,
        data: Dataset,
        minibatch_size: int = 128,
        encoding: Preprocessing | None = None,
        dtype: DTypeLike = np.float32,
        max_steps: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        rank: int = 0,
        ranks: int = 1,
        accumulate: int = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(workflow, name=name)
        if not isinstance(data, Dataset):
            raise JariloTypeError(f"data must be a Dataset, not {type(data).__name__}")
        self.data, self.encoding = data, encoding or Preprocessing.of(data)
        self.encoding.check_schema(data.schema)
        self.class_lengths = {name: len(split) for name, split in data.splits.items()}
        self.ranks = validation.integer("ranks", ranks)
        self.rank = validation.integer("rank", rank, least=0, most=self.ranks - 1)
        self.batch_size = min(
            validation.integer("minibatch_size", minibatch_size), max(self.class_lengths.values())
        )
        self.accumulate = validation.integer("accumulate", accumulate)
        self.max_minibatch_size = -(-self.batch_size // (self.ranks * self.accumulate))
        self.dtype = validation.real_dtype("dtype", dtype)
        self.max_steps = None if max_steps is None else validation.integer("max_steps", max_steps)
        self.shuffle = bool(shuffle)
        self.seed = validation.integer("seed", seed, least=0, most=MAX_SEED)

        self.inputs = {name: Array() for name in self.encoding.inputs}
        self.targets = {name: Array() for name in self.encoding.targets}
        labelled = [name for name, x in self.encoding.targets.items() if isinstance(x, Labels)]
        # What turns a difference of targets into a share of the data's full scale.
        self.target_scales = {name: Array() for name in self.targets if name not in labelled}
        self.minibatch_labels = next((self.targets[x] for x in labelled), Array())
        self.minibatch_targets = next((self.targets[x] for x in self.target_scales), Array())
        self.target_units = next(iter(self.target_scales.values()), Array())
        self.minibatch_weights, self.minibatch_indices = Array(), Array()
        self.valid_rows, self.global_rows = Array.zeros(1, np.int32), Array.zeros(1, np.int32)
        self.position = Array.zeros(2, np.int32)
        self.minibatch_class, self.minibatch_size, self.step = "train", 0, 0
        self.global_minibatch_size, self.first_row = 0, 0
        self.training, self.last_minibatch, self.epoch_ended = Bool(), Bool(), Bool()
        self.step_ended = Bool()

        self.is_streamed = False
        self._host_order = np.arange(sum(self.class_lengths.values()), dtype=np.int32)
        self._order = Array(self._host_order)
        self._prefetcher: Prefetcher[list[NDArray[Any]]] = Prefetcher()
        self._cursor = Array.zeros(4, np.int32)
        self._passes_left: list[str] = []
        self._place = Cursor()

    @property
    def minibatch_data(self) -> Array:
        return next(iter(self.inputs.values()))

    @minibatch_data.setter
    def minibatch_data(self, array: Array) -> None:
        self.inputs[next(iter(self.inputs))] = array

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.class_lengths["train"] // self.batch_size)

    @property
    def epoch_number(self) -> int:
        """The epoch of the latest minibatch, from 1."""
        return -(-self.step // self.steps_per_epoch)

    @property
    def exhausted(self) -> bool:
        return self.max_steps is not None and self.step >= self.max_steps

    def prepare(self) -> None:
        rows = self.max_minibatch_size
        self.minibatch_indices.allocate(rows, np.int32)
        inputs, targets, weights = tables_of(self.data, self.encoding, self.dtype)
        self._served = [(table, self.inputs[name]) for name, table in inputs.items()]
        self._served += [(table, self.targets[name]) for name, table in targets.items()]
        self._served += [(weights, self.minibatch_weights)] if weights else []
        for table, minibatch in self._served:
            minibatch.allocate((rows, *table.shape), table.dtype)
        for name, scales in self.target_scales.items():
            scales.assign(targets[name].scales(self.data.full_scale))
        self._moves = Array()
        if any(table.moves for table in inputs.values()):
            self._moves.allocate((rows, 3), np.int32)
        self._store()

    def run(self) -> None:
        if self.device is not None and not self._place.samples_left:
            self._start_pass()
        place, share = self._place, self._share(self._place)
        if self.is_streamed:
            self._upload(place)
        super().run()
        self._place, self.first_row = share.following, share.first_row
        self.minibatch_size = share.samples.stop - share.samples.start
        self.global_minibatch_size = share.global_size
        self.step += place.starts_step
        self.training <<= place.training
        self.step_ended <<= place.training and not self._place.rows_done
        self._mark_ends()

    def cut_short(self) -> None:
        """Make the latest training step the last, or the next if no epoch is under way."""
        place = self._place
        is_under_way = place.samples_left or self._passes_left
        self.max_steps = self.step if is_under_way else self.step + 1
        if self.training:
            rest_of_step = self._share(place).step_size if place.rows_done else 0
            self._place = place._replace(end=place.start + rest_of_step)
            self._mark_ends()

    def numpy_run(self) -> None:
        place, share = self._place, self._share(self._place)
        step = self.step + place.starts_step
        chosen = self._host_order[share.samples]
        spare = self.max_minibatch_size - len(chosen)
        self.valid_rows.assign(len(chosen))
        self.global_rows.assign(share.step_size)
        self.position.assign([step, share.first_row])
        self.minibatch_indices.assign(np.pad(chosen, (0, spare), constant_values=-1))
        if self._moves:
            rows, shift = share.first_row + np.arange(self.max_minibatch_size), self.data.shift
            words = philox(self.seed, rows, 0, step, Purpose.AUGMENTATION).astype(np.int64)
            flips, shifts = words[:, 0] & self.data.flip, words[:, 1:3] % (2 * shift + 1) - shift
            self._moves.assign(place.training * np.column_stack([flips, shifts]))
        for table, minibatch in self._served:
            table.gather(chosen, self._moves, minibatch)

    def kernel_init(self) -> None:
        indices = self.minibatch_indices
        labels: tuple[Array | None, Array | None] = None, None
        for table, minibatch in self._served:
            if minibatch is self.minibatch_labels and not table.shape and not table.is_streamed:
                labels = table.stored, minibatch  # `advance` serves them, which saves a launch.
                continue
            if table.stored_type or not self.launches:
                self.sources_ = {"loader": {"STORED": table.stored_type or "real"}}
                program = self.build_program(dtype=self.dtype)
            self.launches.append(table.plan_gather(program, indices, self._moves, minibatch))
        advance = program.plan(
            "advance",
            *(self._cursor, self._order, labels[0]),
            *(indices, labels[1], self.valid_rows, self.global_rows),
            *(self.position, self._moves or None),
            *(self.max_minibatch_size, self.batch_size, self.rank, self.ranks),
            *(self.seed, int(Purpose.AUGMENTATION), int(self.data.flip), self.data.shift),
            groups=1,
        )
        self.launches.insert(0, advance)

    def state(self) -> State:
        """The position between two training steps, or after an epoch."""
        return {"step": self.step}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.step = validation.integer("the saved step", state.get("step"), least=0)
        if self.max_steps is not None and self.step > self.max_steps:
            raise JariloValueError(
                f"the saved run has made {self.step} steps, and this one has {self.max_steps}"
            )
        self._passes_left, self._place = [], Cursor()
        self.position.assign([self.step, 0])

    def _store(self) -> None:
        tables = list(dict.fromkeys(table for table, _ in self._served))
        budget = memory_budget() // self.ranks  # They may all be on one machine.
        if isinstance(self.device, KernelDevice):
            budget = min(budget, self.device.traits.max_allocation)
        is_large = sum(table.nbytes for table in tables) > budget
        self.is_streamed = is_large if self.data.stream is None else self.data.stream
        self._prefetcher.clear()
        # Single labels and weights are few.
        self._streamed = [table for table in tables if self.is_streamed and table.shape]
        for table in tables:
            if table in self._streamed:
                table.stream(self.max_minibatch_size)
            else:
                table.store_all(self.device)

    def _upload(self, place: Cursor) -> None:
        """Put the samples at `place` on the device, and have the following ones read meanwhile."""
        ahead, name = place, self.minibatch_class
        for _ in range(1 + _READ_AHEAD):
            if ahead.samples_left:
                share = self._share(ahead)
                rows = self._host_order[share.samples] - self._start_of(name)
                self._prefetcher.expect(ahead, partial(_read, self._streamed, name, rows))
                ahead = share.following
        for table, values in zip(self._streamed, self._prefetcher.take(place), strict=True):
            table.stored.assign(values)

    def _start_of(self, split: str) -> int:
        """The samples of all splits are numbered through."""
        return sum(list(self.class_lengths.values())[: list(self.class_lengths).index(split)])

    def _share(self, place: Cursor) -> Share:
        rows = self.max_minibatch_size
        return place.share(batch_size=self.batch_size, rows=rows, rank=self.rank, ranks=self.ranks)

    def _mark_ends(self) -> None:
        self.last_minibatch <<= not self._place.samples_left
        self.epoch_ended <<= not self._place.samples_left and not self._passes_left

    def _start_pass(self) -> None:
        if self.exhausted and not self._passes_left:
            raise JariloValueError(f"{self.label} has served all its {self.max_steps} steps")
        self._passes_left = self._passes_left or list(self.class_lengths)
        self.minibatch_class = self._passes_left.pop(0)
        start = self._start_of(self.minibatch_class)
        end = start + self.class_lengths[self.minibatch_class]
        if self.minibatch_class == "train":
            epoch, done = divmod(self.step, self.steps_per_epoch)
            if self.shuffle:
                order = Stream(self.seed, Purpose.SHUFFLE, epoch).permutation(end)
                self._host_order[:end] = order
                self._order.assign(self._host_order)
            start = done * self.batch_size
            if self.max_steps is not None:
                end = min(end, start + (self.max_steps - self.step) * self.batch_size)
        self._place = Cursor(start, end, self.minibatch_class == "train")
        self._cursor.assign(self._place)
        self._prefetcher.clear()


def _read(tables: list[SampleTable], split: str, rows: NDArray[Any]) -> list[NDArray[Any]]:
    return [table.read(split, rows) for table in tables]
