"""What a user's iterable or data set yields, samples or batches, as blocks of named columns."""

import itertools
import math
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.dataset import INPUT, OUTPUT, Split, as_array, squeezed
from jarilo.data.files import is_frame
from jarilo.errors import JariloError, JariloValueError

# Some samples' columns, by role and name.
Block = dict[tuple[str, str], NDArray[Any]]

_ROLES = {"inputs": INPUT, "targets": OUTPUT, "weights": ""}
ANY_LENGTH = (-1,)  # the shape of a sequence


def is_source(value: Any) -> bool:
    """Whether it yields samples or batches, unlike an array, a frame or a dict of those."""
    if isinstance(value, list | deque):  # of rows, or of (inputs, targets)
        return bool(value) and isinstance(value[0], tuple) and _has_axes(*value[0][:1])
    if isinstance(value, Mapping | tuple | range | str | bytes | memoryview) or is_frame(value):
        return False
    if any(hasattr(value, name) for name in ("__array__", "toarray", "typecode")):
        return False
    return callable(value) or isinstance(value, Iterable) or is_indexed(value)


def is_indexed(source: Any) -> bool:
    """PyTorch's IterableDataset inherits a `__getitem__` that only raises."""
    names = [cls.__name__ for cls in type(source).mro()]
    return (
        all(hasattr(source, x) for x in ("__len__", "__getitem__"))
        and "IterableDataset" not in names
    )


def _has_axes(part: Any = None) -> bool:
    return isinstance(part, Mapping) or bool(getattr(part, "shape", ()))


def rows_in(block: Block) -> int:
    return len(next(iter(block.values())))


def part_of(block: Block, rows: slice | NDArray[Any]) -> Block:
    return {key: values[rows] for key, values in block.items()}


def joined(blocks: list[Block]) -> Block:
    return {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}


def as_split(block: Block) -> Split:
    inputs, targets, weights = (
        {name: values for (role, name), values in block.items() if role == wanted}
        for wanted in _ROLES
    )
    return Split(inputs, targets or None, weights.get(""))


class Items:
    """Reads a `source` whose items are `inputs`, `(inputs, targets)` or those with weights.

    The net's input `shapes` tell a batch from a sample. `prepare` changes an item's inputs.
    """

    def __init__(
        self,
        name: str,
        source: Any,
        shapes: Mapping[str, tuple[int, ...]],
        prepare: Callable[[Any], Any],
        *,
        inputs_only: bool = False,
    ) -> None:
        self.name, self.source = name, source
        self._shapes, self._prepare, self._parts = shapes, prepare, 1 if inputs_only else 3
        self._form: dict[tuple[str, str], tuple[int, ...]] = {}  # of the first item's samples
        self.are_batches = False

    def at(self, index: int) -> Block:
        with self._reading(index):
            return self._as_block(self.source[index])

    def __iter__(self) -> Iterator[Block]:
        source = self.source
        if is_indexed(source):
            yield from map(self.at, range(len(source)))
            return
        with self._reading(0):
            items = iter(source if isinstance(source, Iterable) else source())
        for index in itertools.count():
            with self._reading(index):
                if (item := next(items, items)) is items:
                    return
                block = self._as_block(item)
            yield block

    @contextmanager
    def _reading(self, index: int) -> Iterator[None]:
        """An error of the user's code keeps its type and its traceback."""
        try:
            yield
        except JariloError as error:
            raise JariloValueError(f"item {index} of {self.name}: {error}") from None
        except Exception as error:
            if sys.version_info >= (3, 11):
                error.add_note(f"This happened while reading item {index} of {self.name}.")
            raise

    def _as_block(self, item: Any) -> Block:
        block = self._columns(item)
        is_batch = self._is_batch(block)
        self.are_batches |= is_batch
        block = block if is_batch else {key: values[np.newaxis] for key, values in block.items()}
        self._form = self._form or {key: values.shape[1:] for key, values in block.items()}
        if block.keys() != self._form.keys():
            raise JariloValueError(f"it has {_listed(block)}, but the first {_listed(self._form)}")
        count = rows_in(block)
        for key, shape in self._form.items():
            values, what = block[key], _listed([key])
            if values.shape[:1] != (count,):
                raise JariloValueError(f"a batch of {count} has {what} of shape {values.shape}")
            if values.shape[1:] != shape and squeezed(values.shape[1:]) != squeezed(shape):
                raise JariloValueError(
                    f"its {what} have shape {values.shape[1:]} each, but the first's {shape}"
                )
            block[key] = as_array(f"its {what}", values, text=key[0] == "targets")
        return {key: block[key].reshape(count, *shape) for key, shape in self._form.items()}

    def _columns(self, item: Any) -> Block:
        """Copies, since a generator may fill one buffer again and again."""
        if isinstance(item, Mapping) and self._shapes.keys() < item.keys() and self._shapes:
            others = {name: x for name, x in item.items() if name not in self._shapes}
            targets = others if len(others) > 1 else others.popitem()[1]
            item = {name: item[name] for name in self._shapes}, targets
        # A DataLoader makes a list of a tuple.
        has_parts = isinstance(item, tuple) or (isinstance(item, list) and _has_axes(*item[:1]))
        if not 1 <= len(parts := list(item) if has_parts else [item]) <= len(_ROLES):
            raise JariloValueError(
                f"it has {len(parts)} parts, and not inputs, targets and maybe weights: "
                "put several inputs or targets into a dict"
            )
        parts[0] = self._prepare(parts[0])
        block: Block = {}
        for (role, usual), part in zip(_ROLES.items(), parts[: self._parts], strict=False):
            named = part if isinstance(part, Mapping) else {} if part is None else {usual: part}
            try:
                block |= {(role, name): np.asarray(x).copy() for name, x in named.items()}
            except ValueError as error:
                raise JariloValueError(f"its {role} do not make an array: {error}") from None
        if not any(role == "inputs" for role, _ in block):
            raise JariloValueError("it has no inputs")
        return block

    def _is_batch(self, block: Block) -> bool:
        ((_, name), first), *_ = block.items()
        has_rows = first.ndim > 0 and all(x.shape[:1] == first.shape[:1] for x in block.values())
        if (shape := self._shapes.get(name, next(iter(self._shapes.values()), None))) is None:
            # A net that is wired by hand takes any shape, so a list of labels must show it.
            has_labels = first.ndim > 1 and any(x.ndim == 1 for x in block.values())
            return has_rows and (has_labels or bool(getattr(self.source, "batch_size", None)))
        if shape == ANY_LENGTH:
            return first.ndim > 1
        if first.size == math.prod(shape):  # one sample, maybe in a batch
            return has_rows and len(first) == 1 and (self.are_batches or first.ndim > len(shape))
        return first.ndim > 0 and math.prod(first.shape[1:]) == math.prod(shape)


def _listed(keys: Iterable[tuple[str, str]]) -> str:
    return ", ".join(role if name == _ROLES[role] else f"{role} {name!r}" for role, name in keys)
