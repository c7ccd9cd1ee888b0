"""SimpleEncoder and GatherEncoder: an Encoder for one shape and type, with flat messages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from jarilo import validation
from jarilo.compression.codec import CodecLike
from jarilo.compression.params import Params
from jarilo.compression.stage import StateAggregationMode
from jarilo.compression.tensor_encoding.composer import as_encoder
from jarilo.compression.tensor_encoding.encoder import (
    CHILDREN,
    COMMUTE,
    PARAMS,
    SHAPE,
    STATE,
    TENSORS,
    Record,
)
from jarilo.devices import Shape
from jarilo.errors import JariloError, JariloTypeError, JariloValueError

Flat = dict[str, Any]  # by the path of output keys, joined by "/"
State = tuple[Any, ...]


class TensorSpec(NamedTuple):
    shape: Shape
    dtype: DTypeLike = np.float32


class _FlatEncoder:
    def __init__(self, encoder: CodecLike, spec: Any) -> None:
        """`spec` is a TensorSpec, or anything else with a shape and a dtype, such as an array."""
        self._encoder = as_encoder(encoder)
        try:
            shape = tuple(validation.integer("a length", size, least=0) for size in spec.shape)
            self.input_tensorspec = TensorSpec(shape, np.dtype(spec.dtype))
        except (AttributeError, TypeError, JariloError):
            raise JariloTypeError(
                f"an encoder needs a dtype and a shape that is fully known, not {spec!r}"
            ) from None
        self._state = self._encoder.initial_state(shape)
        self._shapes = self._encoder.input_shapes(shape)

    def initial_state(self) -> State:
        return _leaves(self._encoder.initial_state(self.input_tensorspec.shape), STATE)

    def _nested_state(self, state: Sequence[Any] | None) -> Record:
        return _nested(self.initial_state() if state is None else state, self._state, STATE)

    def _encode(self, x: ArrayLike, params: Record) -> tuple[Flat, Record]:
        """The message, with the shapes that the stages do not declare; and the state's updates."""
        values, (shape, dtype) = np.asarray(x), self.input_tensorspec
        if (values.shape, values.dtype) != (shape, dtype):
            raise JariloValueError(
                f"this encoder takes {dtype}{shape}, not {values.dtype}{values.shape}"
            )
        encoded, updates, shapes = self._encoder.encode(values, params)
        message, declared = _flattened(encoded), dict(_nodes(self._shapes, SHAPE))
        for path, found in _nodes(shapes, SHAPE):
            if found is not None and found != declared[path]:
                message[path] = np.array(found, np.int64)
        return message, updates

    def _shapes_in(self, message: Flat) -> Record:
        return _mapped(self._shapes, SHAPE, SHAPE, lambda path, shape: message.get(path, shape))

    def _params_in(self, flat: Flat) -> Record:
        def params_at(path: str, _: Any) -> Params:
            own = (key for key in flat if key.startswith(f"{path}/"))
            return Params({key.removeprefix(f"{path}/"): flat[key] for key in own})

        return _mapped(self._shapes, SHAPE, PARAMS, params_at)


class SimpleEncoder(_FlatEncoder):
    """For one sender and many receivers, who need nothing but the message."""

    def encode(self, x: ArrayLike, state: Sequence[Any] | None = None) -> tuple[Flat, State]:
        """The message, and the next state."""
        nested = self._nested_state(state)
        encoding, decoding = self._encoder.get_params(nested)
        message, updates = self._encode(x, encoding)
        # Every stage is offered a seed and its state. A decoding shows which of them must be sent.
        watched = _mapped(decoding, PARAMS, PARAMS, lambda _, params: _Watched(params))
        self._encoder.decode(_unflattened(message), watched, self._shapes_in(message))
        for path, params in _nodes(watched, PARAMS):
            message |= {f"{path}/{k}": np.asarray(v)[()] for k, v in params.used()}
        return message, _leaves(self._encoder.update_state(nested, updates), STATE)

    def decode(self, message: Flat) -> NDArray[Any]:
        encoded = _unflattened(message)
        decoded = self._encoder.decode(encoded, self._params_in(message), self._shapes_in(message))
        return decoded.astype(self.input_tensorspec.dtype, copy=False)


class GatherEncoder(_FlatEncoder):
    """For many senders whose tensors are added. All take the params of one `get_params`."""

    @property
    def fully_commutes_with_sum(self) -> bool:
        return self._encoder.fully_commutes_with_sum

    @property
    def state_update_aggregation_modes(self) -> list[StateAggregationMode]:
        return list(_leaves(self._encoder.state_update_aggregation_modes, TENSORS))

    def get_params(self, state: Sequence[Any] | None = None) -> tuple[Flat, Flat, Flat]:
        """Those of `encode`, of `decode_before_sum` and of `decode_after_sum`."""
        encoding, decoding = self._encoder.get_params(self._nested_state(state))
        commuting = (flag for _, flag in _nodes(self._encoder.commuting_structure, COMMUTE))
        before: Flat = {}
        after: Flat = {}
        for (path, params), commutes in zip(_nodes(decoding, PARAMS), commuting, strict=True):
            (after if commutes else before).update(_flattened({path: params}))
        return _flattened(dict(_nodes(encoding, PARAMS))), before, after

    def encode(self, x: ArrayLike, encode_params: Flat) -> tuple[Flat, State]:
        """The message, and the state's updates in the order of their modes."""
        message, updates = self._encode(x, self._params_in(encode_params))
        return message, _leaves(updates, TENSORS)

    def decode_before_sum(self, message: Flat, params: Flat) -> Any:
        """A flat dictionary to add up key by key, or an array if the root does not commute."""
        sides = self._params_in(params), self._shapes_in(message)
        part = self._encoder.decode_before_sum(_unflattened(message), *sides)
        return _flattened(part) if isinstance(part, Mapping) else part

    def decode_after_sum(self, total: Any, params: Flat, num_summands: int) -> NDArray[Any]:
        """The sum of the senders' tensors, and not their mean."""
        summed = _unflattened(total) if isinstance(total, Mapping) else total
        sides = self._params_in(params), num_summands, self._shapes
        decoded = self._encoder.decode_after_sum(summed, *sides)
        return decoded.astype(self.input_tensorspec.dtype, copy=False)

    def update_state(self, state: Sequence[Any] | None, merged: Sequence[Any]) -> State:
        updates = _nested(merged, self._encoder.state_update_aggregation_modes, TENSORS)
        return _leaves(self._encoder.update_state(self._nested_state(state), updates), STATE)


class _Watched(Params):
    def __init__(self, params: Mapping[str, Any]) -> None:
        super().__init__(params)
        self._read: set[str] = set()

    def used(self) -> list[tuple[str, Any]]:
        return [(key, value) for key, value in self.items() if key in self._read]

    def __getitem__(self, key: str) -> Any:
        self._read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return super().get(key, default)


# An Encoder's records. The path of a node's value ends in its kind, as "values/<shape>" does.


def _nodes(record: Record, kind: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    yield f"{prefix}<{kind}>", record[kind]
    for key, child in record[CHILDREN].items():
        yield from _nodes(child, kind, f"{prefix}{key}/")


def _mapped(record: Record, kind: str, new_kind: str, function: Any, prefix: str = "") -> Record:
    """A record of the same tree, with `function(path, value)` at each node."""
    return {
        new_kind: function(f"{prefix}<{new_kind}>", record[kind]),
        CHILDREN: {
            key: _mapped(child, kind, new_kind, function, f"{prefix}{key}/")
            for key, child in record[CHILDREN].items()
        },
    }


def _leaves(record: Record, kind: str) -> State:
    return tuple(own[name] for _, own in _nodes(record, kind) for name in sorted(own))


def _nested(leaves: Sequence[Any], like: Record, kind: str) -> Record:
    count = len(_leaves(like, kind))
    if not isinstance(leaves, tuple | list) or len(leaves) != count:
        raise JariloValueError(f"this encoder's {kind} must be a tuple of length {count}")
    rest = iter(leaves)
    return _mapped(like, kind, kind, lambda _, own: {name: next(rest) for name in sorted(own)})


# Nested outputs


def _flattened(nested: Mapping[str, Any], prefix: str = "") -> Flat:
    flat: Flat = {}
    for key, value in nested.items():
        path = prefix + key
        flat |= _flattened(value, f"{path}/") if isinstance(value, Mapping) else {path: value}
    return flat


def _unflattened(message: Mapping[str, Any]) -> Record:
    """The outputs alone, without the params and the shapes."""
    if not isinstance(message, Mapping):
        raise JariloTypeError(f"this encoder's message is a dict, not {type(message).__name__}")
    nested: Record = {}
    for path, value in message.items():
        *parents, last = steps = path.split("/")
        if f"<{PARAMS}>" not in steps and last != f"<{SHAPE}>":
            node = nested
            for key in parents:
                node = node.setdefault(key, {})
            node[last] = np.asarray(value)
    return nested
