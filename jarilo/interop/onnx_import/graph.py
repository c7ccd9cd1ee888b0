"""A file's graph for one batch size: every tensor has a shape, and constants are worked out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from jarilo.devices import Shape
from jarilo.errors import JariloError, JariloValueError

ILL_FORMED = (LookupError, ValueError, TypeError, ArithmeticError)
ARITHMETIC = {"Add", "Sub", "Mul", "Div"}
_OWN_DOMAIN = ("", "ai.onnx")
_RANDOM = ("Random", "Bernoulli", "Multinomial")
# The operands of which only the shape or the type counts.
_UNREAD = {"Shape": 0, "Size": 0, "CastLike": 1}
# These take a shape, which may name the batch's size.
_SHAPING = ("Reshape", "Expand", "Resize")
# Earlier definitions count a last window that begins in the padding, as no runtime does.
_LEAST_VERSIONS = {"MaxPool": 22, "AveragePool": 22}
_MOST_SIZES = 64  # in a constant that may bear on a shape


@dataclass
class Node:
    operator: str
    inputs: list[str]  # One that is left out is "".
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    proto: onnx.NodeProto = field(default_factory=onnx.NodeProto)

    @classmethod
    def of(cls, proto: onnx.NodeProto) -> "Node":
        domain = "" if proto.domain in _OWN_DOMAIN else f"{proto.domain}."
        given = {x.name: helper.get_attribute_value(x) for x in proto.attribute}
        texts = {name: x.decode(errors="replace") for name, x in given.items() if type(x) is bytes}
        return cls(domain + proto.op_type, [*proto.input], [*proto.output], given | texts, proto)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except (JariloError, *ILL_FORMED) as error:
            cause = str(error) if isinstance(error, JariloError) else f"it is ill-formed: {error}"
            name = self.proto.name or next(iter(self.outputs), "")
            raise JariloValueError(f"{self.proto.op_type} node {name!r}: {cause}") from error


class Graph:
    """`nodes` are those that depend on the inputs' values, and `constants` all other tensors."""

    def __init__(
        self,
        model: onnx.ModelProto,
        sample_shapes: Mapping[str, Shape],
        types: Mapping[str, int],
        batch: int,
    ) -> None:
        self.batch = batch
        self.opset = max(
            (x.version for x in model.opset_import if x.domain in _OWN_DOMAIN), default=1
        )
        self.inputs, self.outputs = list(sample_shapes), [x.name for x in model.graph.output]
        self.nodes: list[Node] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self.origins: dict[str, str] = {}  # for each constant, the one that it was made from
        self.shapes = {name: (batch, *shape) for name, shape in sample_shapes.items()}
        self.types = dict(types)
        self._take(model.graph)
        if still := [x for x in self.outputs if x in self.constants or x not in self.shapes]:
            raise JariloValueError(f"its output {still[0]} does not depend on the inputs' values")
        self.prune()

    def is_real(self, name: str) -> bool:
        kind = onnx.TensorProto.DataType.Name(self.types[name])
        return "FLOAT" in kind or kind == "DOUBLE"

    def varying(self, node: Node) -> list[str]:
        """Its inputs that are no constants."""
        return [name for name in node.inputs if name and name not in self.constants]

    def add_constant(self, name: str, values: NDArray[Any], origin: str | None = None) -> str:
        self.constants[name], self.shapes[name] = values, values.shape
        self.types[name] = helper.np_dtype_to_tensor_dtype(values.dtype)
        self.origins[name] = origin or name
        return name

    def prune(self) -> None:
        """Drop the nodes and the inputs that no output needs."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                kept.append(node)
                needed.update(self.varying(node))
        self.nodes, self.inputs = kept[::-1], [name for name in self.inputs if name in needed]

    def check_alike(self, other: "Graph") -> None:
        """The same file for another batch size must do the same to each sample."""
        theirs = {tuple(node.outputs): node for node in other.nodes}
        for node in self.nodes:
            read = [] if node.operator in _SHAPING else self.constants.keys() & node.inputs
            if (
                tuple(node.outputs) not in theirs
                or any(self.shapes[x][1:] != other.shapes[x][1:] for x in node.outputs if x)
                or any(self.constants[x].tobytes() != other.constants[x].tobytes() for x in read)
            ):
                with node.blamed():
                    raise JariloValueError("what it does depends on the batch's size")

    def evaluate(self, nodes: Iterable[Node], given: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
        """All that the nodes make of `given`, by onnx's own definitions."""
        values = dict(given)
        for node in nodes:
            proto = helper.make_node(node.operator, node.inputs, node.outputs)  # as it is by now
            proto.attribute.extend(node.proto.attribute)
            try:
                with np.errstate(all="ignore"):
                    evaluator = ReferenceEvaluator(proto, opsets={"": self.opset})
                    results = evaluator.run(None, {x: values[x] for x in node.inputs if x})
            except Exception as error:  # Each operator has errors of its own.
                raise JariloValueError(f"onnx cannot work it out: {cause_of(error)}") from error
            values |= zip(node.outputs, map(np.asarray, results), strict=False)
        return values

    def _take(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            try:
                self.add_constant(tensor.name, numpy_helper.to_array(tensor))
            except (ValueError, TypeError, KeyError) as error:
                raise JariloValueError(f"its tensor {tensor.name} is damaged: {error}") from None
        for node in map(Node.of, graph.node):
            if node.operator == "If" and node.inputs[0] in self.constants:
                self._take_branch(node)
                continue
            with node.blamed():
                self._take_node(node)

    def _take_branch(self, node: Node) -> None:
        branch = node.attributes["then_branch" if self.constants[node.inputs[0]] else "else_branch"]
        self._take(branch)
        for result, name in zip(branch.output, node.outputs, strict=False):
            self._take_node(Node.of(helper.make_node("Identity", [result.name], [name])))

    def _take_node(self, node: Node) -> None:
        has_body = any(isinstance(x, onnx.GraphProto) for x in node.attributes.values())
        if has_body or not onnx.defs.has(node.operator) or node.operator.startswith(_RANDOM):
            raise lacking(f"the operator {node.operator}")
        if missing := [name for name in node.inputs if name and name not in self.shapes]:
            raise JariloValueError(f"it reads {missing[0]}, which nothing before it has made")
        known = {name: self.constants[name] for name in node.inputs if name in self.constants}
        if node.operator in _UNREAD:
            name = node.inputs[_UNREAD[node.operator]]
            zero = np.zeros((), helper.tensor_dtype_to_np_dtype(self.types[name]))
            if name not in node.inputs[: _UNREAD[node.operator]]:
                known.setdefault(name, np.broadcast_to(zero, self.shapes[name]))
        if known.keys() >= {*node.inputs} - {""}:
            values = self.evaluate([node], known)
            origin = self.origins.get(next(iter(node.inputs), ""))
            for name in filter(None, node.outputs):
                self.add_constant(name, values[name], origin)
        else:
            self._infer(node, known)
            self.nodes.append(node)
            if node.operator in ARITHMETIC:
                node.inputs = [self._for_one_sample(x, node.outputs[0]) for x in node.inputs]

    def _for_one_sample(self, name: str, result: str) -> str:
        """Of a constant that has the same values for each sample, as `ones_like` makes, one row."""
        if name not in self.constants or len(self.shapes[name]) != len(self.shapes[result]):
            return name
        if not (rows := self.constants[name]).ndim or len(rows) == 1 or (rows != rows[0]).any():
            return name
        return self.add_constant(f"{name} row", rows[:1], self.origins[name])

    def _infer(self, node: Node, known: Mapping[str, NDArray[Any]]) -> None:
        types = {
            name: helper.make_tensor_type_proto(self.types[name], self.shapes[name])
            for name in filter(None, node.inputs)
        }
        small = {
            x: numpy_helper.from_array(y, x) for x, y in known.items() if y.size <= _MOST_SIZES
        }
        try:
            version = max(self.opset, _LEAST_VERSIONS.get(node.operator, 0))
            schema = onnx.defs.get_schema(node.operator, version)
            if schema.deprecated:
                raise lacking(f"the operator {node.operator} of operator set {self.opset}")
            found = onnx.shape_inference.infer_node_outputs(schema, node.proto, types, small)
        except (
            onnx.defs.SchemaError,
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
        ) as error:
            raise JariloValueError(f"onnx refuses it: {cause_of(error)}") from None
        for place, name in enumerate(node.outputs):
            tensor = found.get(name, onnx.TypeProto()).tensor_type
            shape = tuple(x.dim_value for x in tensor.shape.dim)
            if not place and not (tensor.HasField("shape") and all(size > 0 for size in shape)):
                raise lacking(f"a {node.operator} whose result has no fixed shape, or no values")
            self.shapes[name], self.types[name] = shape, tensor.elem_type


def lacking(what: str) -> JariloValueError:
    return JariloValueError(f"Jarilo lacks {what}")


def only(name: str, value: Any, *allowed: Any) -> None:
    """Refuse an attribute unless it, or each of its numbers, is one of these, or None."""
    values: Sequence[Any] = [] if value is None else np.ravel(value).tolist()
    if any(each not in allowed for each in values):
        raise lacking(f"{name}={values[0] if len(values) == 1 else values!r}")


def cause_of(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
