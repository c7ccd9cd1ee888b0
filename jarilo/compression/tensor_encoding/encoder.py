"""Encoder: a tree of stages that runs at once on numpy arrays, as in TF-MOT's tensor_encoding."""

from __future__ import annotations

import copy
import math
import secrets
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jarilo import validation
from jarilo.compression import declarations
from jarilo.compression.params import Params
from jarilo.compression.stage import AdaptiveStage, Stage
from jarilo.compression.stages.identity import Flatten, Identity
from jarilo.compression.tree import Tree
from jarilo.devices import Shape
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.random import Stream

# {KIND: this node's value, CHILDREN: {key: record}}
Record = dict[str, Any]

_SENDER = "<sender>"


class EncoderKeys:
    """The keys of an Encoder's nested records."""

    CHILDREN, COMMUTE, PARAMS = "children", "commute", "params"
    SHAPE, STATE, TENSORS = "shape", "state", "tensors"


CHILDREN, COMMUTE, PARAMS = EncoderKeys.CHILDREN, EncoderKeys.COMMUTE, EncoderKeys.PARAMS
SHAPE, STATE, TENSORS = EncoderKeys.SHAPE, EncoderKeys.STATE, EncoderKeys.TENSORS


class Encoder:
    """An EncoderComposer or `as_encoder` makes one. The caller holds its state and its params."""

    def __init__(self, stage: Stage, children: Mapping[str, Encoder]) -> None:
        declarations.check_declarations(stage)
        self.stage, self.children = stage, dict(children)
        self._adaptive = stage if isinstance(stage, AdaptiveStage) else None
        self._flattens = False

    @classmethod
    def of(cls, tree: Tree) -> Encoder:
        """It takes any shape, since a stage is given flat values wherever a Codec does that."""
        encoder = cls(tree.stage, {key: cls.of(child) for key, child in tree.children.items()})
        encoder.tree, encoder._flattens = tree, not tree.stage.sees_shape
        return encoder

    @cached_property
    def tree(self) -> Tree:
        """What a Codec runs for it: the same stages, less those that would change nothing there."""
        children = {key: child.tree for key, child in self.children.items()}
        if isinstance(self.stage, Flatten):
            for child in children.values():
                if not _uses_shape(child):
                    return child
        return Tree(self.stage, children)

    # State and params

    def initial_state(self, shape: Shape = ()) -> Record:
        """Only a state whose size depends on the input's, as PowerSGD's does, needs `shape`."""
        shapes = self.output_shapes(shape) if shape else dict.fromkeys(self.children, ())
        given = self._as_given(shape) if shape else ()
        own = self._adaptive.initial_state(given) if self._adaptive else {}
        return self._record(STATE, own, lambda key, child: child.initial_state(shapes[key]))

    def get_params(self, state: Record) -> tuple[Record, Record]:
        """Those of `encode` and those of `decode`, for one round."""
        state = self._checked(STATE, state)
        adaptive = self._adaptive
        encoding, decoding = (
            adaptive.get_params(state[STATE]) if adaptive else self.stage.get_params()
        )
        below = {key: c.get_params(state[CHILDREN][key]) for key, c in self.children.items()}
        return (
            self._record(PARAMS, encoding, lambda key, _: below[key][0]),
            self._record(PARAMS, decoding, lambda key, _: below[key][1]),
        )

    @property
    def state_update_aggregation_modes(self) -> Record:
        own = dict(self._adaptive.state_update_aggregation_modes) if self._adaptive else {}
        return self._record(TENSORS, own, lambda _, child: child.state_update_aggregation_modes)

    def update_state(self, state: Record, state_update_tensors: Record) -> Record:
        """The updates of several senders come merged by their modes, and a lone one's as it is."""
        state, updates = self._checked(STATE, state), self._checked(TENSORS, state_update_tensors)
        return self._record(
            STATE,
            self._adaptive.update_state(state[STATE], updates[TENSORS]) if self._adaptive else {},
            lambda key, child: child.update_state(state[CHILDREN][key], updates[CHILDREN][key]),
        )

    # Encoding and decoding

    def encode(self, x: ArrayLike, encode_params: Record) -> tuple[Record, Record, Record]:
        """The nested outputs, the state's updates, and the shapes that decoding needs."""
        params, values = self._checked(PARAMS, encode_params), self._as_input(x)
        own = _SenderParams(params[PARAMS])
        made = self.stage.encode(values.reshape(self._as_given(values.shape)), own)
        outputs, updates = made if self._adaptive else (made, {})
        if not isinstance(outputs, Mapping) or not self.children.keys() <= outputs.keys():
            declared = ", ".join(self.stage.outputs((1,)))
            raise JariloValueError(f"{self.stage}: encode must return a dictionary of {declared}")
        encoded, below = dict(outputs), {}
        for key, child in self.children.items():
            encoded[key], *below[key] = child.encode(outputs[key], params[CHILDREN][key])
        if own.has_drawn and not self.stage.commutes_with_sum:
            encoded[_SENDER] = np.array(own["sender"], np.uint32)
        return (
            encoded,
            self._record(TENSORS, updates, lambda key, _: below[key][0]),
            self._record(SHAPE, self._recorded(values.shape), lambda key, _: below[key][1]),
        )

    def decode(self, encoded: Record, decode_params: Record, input_shapes: Record) -> NDArray[Any]:
        inputs = self._below(encoded, decode_params, input_shapes, Encoder.decode)
        return self._decode_stage(inputs, decode_params, input_shapes, None)

    def decode_before_sum(
        self, encoded: Record, decode_params: Record, input_shapes: Record
    ) -> Any:
        """Decode all but the commuting part. Senders that had the same params may add up these."""
        if not self.stage.commutes_with_sum:
            return self.decode(encoded, decode_params, input_shapes)
        return self._below(encoded, decode_params, input_shapes, Encoder.decode_before_sum)

    def decode_after_sum(
        self, summed: Any, decode_params: Record, num_summands: int, input_shapes: Record
    ) -> NDArray[Any]:
        """The sum of the senders' tensors, from the leaf-wise sum of `decode_before_sum`."""
        count = validation.integer("num_summands", num_summands)
        if not self.stage.commutes_with_sum:
            return np.asarray(summed)
        inputs = self._below(
            summed,
            decode_params,
            input_shapes,
            lambda child, part, params, shapes: child.decode_after_sum(part, params, count, shapes),
        )
        return self._decode_stage(inputs, decode_params, input_shapes, count)

    @property
    def commuting_structure(self) -> Record:
        """For each node, whether its stage and all above it commute with sum."""
        return self._commuting(True)

    @property
    def fully_commutes_with_sum(self) -> bool:
        below = (child.fully_commutes_with_sum for child in self.children.values())
        return bool(self.stage.commutes_with_sum) and all(below)

    # Shapes as the stages declare them. An output that varies has its largest.

    def output_shapes(self, shape: Shape) -> dict[str, Shape]:
        outputs = self.stage.outputs(self._as_given(shape))
        return {key: output.dimensions for key, output in outputs.items()}

    def input_shapes(self, shape: Shape) -> Record:
        shapes = self.output_shapes(shape)
        return self._record(SHAPE, self._recorded(shape), lambda k, c: c.input_shapes(shapes[k]))

    def __repr__(self) -> str:
        below = ", ".join(f"{key}={child!r}" for key, child in self.children.items())
        return f"Encoder({self.stage}{below and ', '}{below})"

    def _record(self, kind: str, own: Any, of_child: Callable[[str, Encoder], Record]) -> Record:
        return {kind: own, CHILDREN: {key: of_child(key, c) for key, c in self.children.items()}}

    def _checked(self, kind: str, record: Any) -> Record:
        is_record = isinstance(record, dict) and record.keys() == {kind, CHILDREN}
        if not is_record or record[CHILDREN].keys() != self.children.keys():
            raise JariloValueError(f"{self!r} is not given its own record of {kind}")
        return dict(record)

    def _commuting(self, is_reached: bool) -> Record:
        commutes = is_reached and bool(self.stage.commutes_with_sum)
        return self._record(COMMUTE, commutes, lambda _, child: child._commuting(commutes))

    def _below(
        self, encoded: Record, params: Record, shapes: Record, decode: Callable[..., Any]
    ) -> Record:
        """The stage's outputs, with each child's part put through `decode`."""
        params, shapes = self._checked(PARAMS, params), self._checked(SHAPE, shapes)
        given = encoded.keys() if isinstance(encoded, Mapping) else set()
        if missing := sorted(self.stage.outputs((1,)).keys() - given):
            raise JariloValueError(f"what {self.stage} is to decode lacks {', '.join(missing)}")
        return dict(encoded) | {
            key: decode(child, encoded[key], params[CHILDREN][key], shapes[CHILDREN][key])
            for key, child in self.children.items()
        }

    def _decode_stage(
        self, inputs: Record, params: Record, shapes: Record, summands: int | None
    ) -> NDArray[Any]:
        own = params[PARAMS] if isinstance(params[PARAMS], Params) else Params(params[PARAMS])
        if _SENDER in inputs:
            own = copy.copy(own)
            own["sender"] = int(inputs.pop(_SENDER))
        if shapes[SHAPE] is None:
            return np.asarray(self.stage.decode(inputs, own, summands, None))
        shape = tuple(map(int, shapes[SHAPE]))
        return np.reshape(self.stage.decode(inputs, own, summands, self._as_given(shape)), shape)

    def _as_given(self, shape: Shape) -> Shape:
        return (math.prod(shape),) if self._flattens else shape

    def _recorded(self, shape: Shape) -> Shape | None:
        is_needed = self.stage.decode_needs_input_shape or self._as_given(shape) != shape
        return shape if is_needed else None

    def _as_input(self, x: ArrayLike) -> NDArray[Any]:
        values = np.asarray(x)
        takes_any = self.stage.takes_integers or isinstance(self.stage, Identity)
        if values.dtype.kind not in ("fiu" if takes_any else "f"):
            raise JariloTypeError(f"{self.stage.name} cannot encode {values.dtype}")
        if not np.isfinite(values).all():
            raise JariloValueError(f"{self.stage.name} is given a NaN or an infinity")
        return values


class _SenderParams(Params):
    """All senders of a round have the same params, so each makes up a number for its own draws."""

    has_drawn = False

    @property
    def own(self) -> Stream:
        if "sender" not in self:
            self["sender"], self.has_drawn = secrets.randbits(32), True
        return super().own


def _uses_shape(tree: Tree) -> bool:
    below = map(_uses_shape, tree.children.values())
    return tree.stage.sees_shape and (tree.stage.uses_shape or any(below))
