"""Net: a graph of layers from named inputs to named outputs, and its forward pass."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.data.dataset import OUTPUT
from jarilo.data.names import listed
from jarilo.devices import Array, Device, Shape
from jarilo.errors import GraphError, JariloError, JariloTypeError, JariloValueError
from jarilo.graph import Unit, Workflow
from jarilo.model import footprint, fusion, weights
from jarilo.model.inputs import Input, Shapes, checked_name, make_inputs
from jarilo.units import Layer

Values = dict[str, NDArray[Any]]

# Of all the layers' outputs together: 256 MiB in float32.
_MOST_VALUES = 1 << 26


class Net:
    """Any acyclic graph of layers. They live in `workflow`, and are called with `inputs`."""

    def __init__(
        self, shapes: Shapes, dtypes: str | Mapping[str, str] | None, dtype: str, seed: int
    ) -> None:
        self.workflow = Workflow()
        self.inputs = make_inputs(self.workflow, shapes, dtypes)
        self.dtype, self.seed = dtype, seed
        self.decoder: Any = None  # what generation keeps between its calls
        self._outputs: dict[str, Layer] = {}
        self._binder = fusion.Binder(self.workflow)

    def move_to(self, workflow: Workflow) -> None:
        """Have the layers live in another workflow, as a run needs in order to link to them."""
        self._binder.undo()
        layers = self.layers
        for layer in sorted(layers, key=self.workflow.units.index):
            layer.unlink_from(*set(layer.links_from).difference(layers))
            for follower in set(layer.links_to).difference(layers):
                follower.unlink_from(layer)
            self.workflow.units.remove(layer)
            workflow.units.append(layer)
            layer.workflow = workflow
        self.workflow, self._binder = workflow, fusion.Binder(workflow)

    # The graph

    @property
    def input(self) -> Input:
        if len(self.inputs) != 1:
            raise GraphError(f"the net has the inputs {list(self.inputs)}: take one from `inputs`")
        return next(iter(self.inputs.values()))

    @property
    def layers(self) -> list[Layer]:
        """The inputs, and the layers that they lead to so far, each after its sources."""
        ordered: list[Layer] = [*self.inputs.values()]
        waiting = [layer for layer in self.workflow.units_of(Layer) if layer.sources]
        placed = set(ordered)
        while ready := next((x for x in waiting if placed.issuperset(x.sources)), None):
            ordered.append(ready)
            placed.add(ready)
            waiting.remove(ready)
        return ordered

    @property
    def outputs(self) -> dict[str, Layer]:
        """Unless a dict has been assigned, the one layer that nothing follows."""
        return dict(self._outputs) or {OUTPUT: self.whole()[-1]}

    @outputs.setter
    def outputs(self, outputs: Mapping[str, Layer]) -> None:
        self._name_outputs(outputs)

    def _name_outputs(self, outputs: Mapping[str, Layer]) -> None:
        if not isinstance(outputs, Mapping) or not outputs:
            raise JariloTypeError(f"outputs must be a dict of layers by name, not {outputs!r}")
        unnamed = self.layers[len(self.inputs) :]
        for name, layer in outputs.items():
            if layer not in unnamed:
                raise GraphError(
                    f"the output {name} must be a layer of this net that is no input and no "
                    f"other output, not {layer!r}"
                )
            unnamed.remove(layer)
        named = {checked_name("an output", name): layer for name, layer in outputs.items()}
        self._outputs = {} if named == {OUTPUT: self.layers[-1]} else named

    def whole(self) -> list[Layer]:
        """The layers, which must all lie between an input and an output."""
        layers, present = self.layers, set(self.workflow.units_of(Layer))
        for layer in self.workflow.units_of(Layer):
            if gone := [source for source in layer.sources if source not in present]:
                raise GraphError(f"{layer.label} follows {gone[0].label}, which has been removed")
            if not layer.links_from and layer not in layers:
                raise GraphError(
                    f"{layer.label} has no input: call it with an earlier layer, "
                    "or drop it with the workflow's remove method"
                )
        if len(layers) == len(self.inputs):
            raise GraphError("the net has no layers: call one with the workflow's input")
        if removed := [name for name, layer in self._outputs.items() if layer not in present]:
            raise GraphError(f"the output {removed[0]} has been removed: assign `outputs` anew")
        used = {source for layer in layers for source in layer.sources} | {*self._outputs.values()}
        ends = [layer.label for layer in layers if layer not in used]
        if len(ends) > (0 if self._outputs else 1):
            raise GraphError(
                f"nothing follows {' and '.join(ends)}: name each output of the net, as in "
                'wf.outputs = {"kind": a, "price": b}'
            )
        return layers

    def depth(self) -> int:
        """The fewest trained layers on a path from an input to the last layer."""
        depths: dict[Layer, int] = {}
        for layer in self.layers:
            before = min((depths[source] for source in layer.sources), default=0)
            depths[layer] = before + (weights.has_matrix(layer) and not layer.frozen)
        return next(reversed(depths.values()), 1)

    def parameters(self) -> dict[str, Array]:
        return weights.by_name(self.layers)

    def find(self, *which: Layer | str) -> list[Layer]:
        """Layers that are given as they are, by their labels, or by patterns such as "Conv*"."""
        labelled, found = {layer.label: layer for layer in self.layers}, []
        for each in which:
            matches = [x for label, x in labelled.items() if each is x or each == label]
            if not matches and isinstance(each, str):
                matches = [x for label, x in labelled.items() if fnmatchcase(label, each)]
            if not matches:
                raise JariloValueError(f"the net has no layer {each!r}, only {listed(labelled)}")
            found += matches
        return found

    def set_frozen(self, which: Sequence[Layer | str], frozen: bool) -> None:
        """All layers, if none is named. Those that share weights go together."""
        chosen, layers = self.find(*which) or self.layers, self.layers
        while chosen:
            arrays = set(weights.state(chosen).values())
            for layer in chosen:
                layer.frozen = frozen
            others = (layer for layer in layers if layer.frozen != frozen)
            chosen = [x for x in others if arrays.intersection(weights.state([x]).values())]

    # Running it

    def rows_that_fit(self, most: int) -> int:
        """A batch size of up to `most` that takes a modest amount of memory."""
        values = sum(layer.stored_values() for layer in self.layers)
        return min(max(_MOST_VALUES // values, 1), most)

    def set_length(self, length: int, name: str | None = None) -> None:
        """Have an input of tokens take so many. The layers keep their weights."""
        source = self.input if name is None else self.inputs[name]
        if (former := source.shape) == (length := validation.integer("the length", length),):
            return
        if (caller := self.workflow._running) is not None:
            raise GraphError(
                f"{caller.label} gives sequences of {length} tokens within a fit whose own have "
                f"{former[0]}: cut them, or load a saved copy"
            )
        try:
            self._reshape(source, (length,))
        except JariloError:
            self._reshape(source, former)
            raise

    def _reshape(self, source: Input, shape: Shape) -> None:
        self._binder.undo()
        source.shape = shape
        for layer in self.layers:
            layer.device = None
            with layer.blamed():
                shape = (1, *layer.shape) if isinstance(layer, Input) else layer.output_shape()
            layer.output.allocate(shape, layer.output.dtype)

    def check_ids(self, name: str, values: NDArray[Any]) -> None:
        for layer in self.inputs[name].links_to:
            if isinstance(layer, Layer):
                layer.check_values(values)

    def allocate(self, rows: int) -> None:
        """Give every layer its output and its parameters, in the model's type, on the host."""
        layers, self.decoder = self.whole(), None  # That would keep old buffers of weights.
        self._binder.undo()
        for source in self.inputs.values():
            source.allocate(rows, self.dtype)
        for layer in layers:
            layer.device, layer.minibatch = None, layers[0].minibatch
            with layer.blamed():
                layer.configure_run(seed=self.seed, dtype=self.dtype)
                layer.prepare()

    @contextmanager
    def binding(
        self, device: Device, fuse: bool, order: Sequence[Unit], derived: Sequence[Unit]
    ) -> Iterator[None]:
        """Initialize the layers within, and what is `derived` from them, to run in this `order`."""
        self._binder.derived, kept = derived, [x.output for x in self.outputs.values()]
        with self._binder.binding(self.whole(), kept, order, device, fuse):
            yield

    def bind(self, wanted: Sequence[Layer], rows: range, device: Device, fuse: bool) -> None:
        """Ready the layers to make the `wanted` outputs, with any of these numbers of `rows`.

        If they are so already, be it for training, they stay as they are.
        """
        layers, kept = self.whole(), [layer.output for layer in wanted]
        is_ready = self._binder.is_ready(layers, kept, device, validation.switch("fuse", fuse))
        if is_ready and layers[0].output.shape[0] in rows:
            return
        if (caller := self.workflow._running) is not None:
            raise GraphError(
                f"{caller.label} calls predict within a fit, where it takes no batch_size, "
                "backend, fuse or layer of its own: leave those out, or load a saved copy"
            )
        footprint.check(layers, rows.start, device, self.dtype, fuse, None)
        self.allocate(rows.start)
        with self._binder.binding(layers, kept, layers, device, fuse), device.building_together():
            for layer in layers:
                layer.initialize(device)

    def in_turn(self) -> Sequence[Layer]:
        """The layers, in the order that they are bound for."""
        return self._binder.in_turn(self.layers)

    def forward(self, batches: Iterator[Values], wanted: Mapping[str, Layer]) -> Iterator[Values]:
        """The `wanted` outputs for each batch of inputs, which has at most the bound rows."""
        order, minibatch = self.in_turn(), self.layers[0].minibatch
        with minibatch.evaluating():
            for batch in batches:
                for name, values in batch.items():
                    array, count = self.inputs[name].output, len(values)
                    self.check_ids(name, values)
                    padded = np.zeros(array.shape, array.dtype)
                    padded[:count] = values
                    array.assign(padded)
                minibatch.valid_rows.assign(count)
                for layer in order:
                    layer.run()
                yield {name: layer.output_values()[:count] for name, layer in wanted.items()}
