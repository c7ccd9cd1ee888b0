"""Model: a net with named inputs and outputs, and what turns users' samples into its inputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.data import Dataset
from jarilo.data.dataset import OUTPUT
from jarilo.data.preprocessing import Preprocessing
from jarilo.devices import Array, Device, open_device
from jarilo.errors import GraphError, JariloValueError
from jarilo.graph import Unit, Workflow
from jarilo.model import footprint, fusion, matching, net, prediction, saving, user_data, weights
from jarilo.model.loss import Loss
from jarilo.model.net import Input, Shapes
from jarilo.model.normalization import Normalization
from jarilo.notebook import Text
from jarilo.storage import State, nest, read_snapshot, unnest, write_snapshot
from jarilo.units import Layer
from jarilo.units.control.snapshotter import on_host

# Weights that were trained elsewhere count as having had so many steps.
PRETRAINED_STEPS = 1000


class Model:
    """Any acyclic graph of layers. They live in `workflow`, and are called with `inputs`.

    `input_shape` and `input_dtype` are each one value, or a dict by the inputs' names. Until the
    model has an `encoding`, it takes inputs as they are, and gives the layers' plain outputs.
    """

    def __init__(
        self,
        input_shape: Shapes,
        *,
        input_dtype: str | Mapping[str, str] | None = None,
        normalization: str | None = None,
        loss: Loss | None = None,
        dtype: str = "float32",
        seed: int = 0,
    ) -> None:
        self.workflow = Workflow()
        self.inputs = net.make_inputs(self.workflow, input_shape, input_dtype)
        self.normalization = Normalization(normalization)
        self.loss, self.dtype, self.seed = loss or Loss(), dtype, seed
        self.encoding: Preprocessing | None = None
        self.fits, self.steps = 0, 0  # that have made the weights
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
        """The graph so far, in the order in which it runs, from the inputs on."""
        return net.in_order(self.inputs.values(), self.workflow.units_of(Layer))

    @property
    def outputs(self) -> dict[str, Layer]:
        """Unless a dict has been assigned, the one layer that nothing follows."""
        return dict(self._outputs) or {OUTPUT: self.whole()[-1]}

    def whole(self) -> list[Layer]:
        """The layers, which must all lie between an input and an output."""
        net.check_linked(self.inputs.values(), self.workflow.units_of(Layer))
        if len(layers := self.layers) == len(self.inputs):
            raise GraphError("the net has no layers: call one with the workflow's input")
        if len(ends := [layer.label for layer in net.ends(layers)]) > 1:
            raise GraphError(f"a net has one output, but nothing follows {' and '.join(ends)}")
        return layers

    @property
    def classes(self) -> NDArray[Any] | None:
        """A trained classifier's labels, in the order of the columns that `predict` returns."""
        return None if self.encoding is None else self.encoding.classes

    def parameters(self) -> dict[str, Array]:
        return weights.by_name(self.layers)

    def summary(self) -> str:
        """A table of the layers, with their shapes and parameter counts; losses; unused columns."""
        table, losses = net.summarize(self.whole()), self.loss.summary(self.outputs, self.encoding)
        return Text(table + losses + user_data.left_out(self.encoding))

    # Data and weights

    @property
    def sources(self) -> dict[str, matching.Source]:
        return {name: matching.Source(x, x.shape, x.integers) for name, x in self.inputs.items()}

    @property
    def targets(self) -> dict[str, matching.Target]:
        return self.loss.targets(self.outputs)

    def adapt(self, data: Dataset) -> Dataset:
        """`data` in the net's shapes. The first ones choose the encoding, which later ones keep."""
        sources, targets = self.sources, self.targets
        data = matching.conform(data, sources, targets)
        for name, source in self.inputs.items():
            readers = (x for x in self.layers if source in x.sources and x.id_count() is not None)
            for layer, split in itertools.product(readers, data.splits.values()):
                layer.check_values(np.asarray(split.named_inputs[name]))
        self.encoding = self.normalization.preprocessing_for(
            data, sources, targets, self.whole(), self.encoding
        )
        return data

    def mark_pretrained(self, loaded: Iterable[Layer]) -> None:
        """These layers' weights were trained elsewhere, for inputs as they come."""
        self.encoding = self.normalization.after_loading(
            self.encoding, set(loaded), self.sources, self.targets, self.whole()
        )
        self.steps = max(self.steps, PRETRAINED_STEPS)

    def allocate(self, rows: int) -> None:
        """Give every layer its output and its parameters, in the model's type, on the host."""
        layers = self.whole()
        self._binder.undo()
        for source in self.inputs.values():
            source.allocate(rows, self.dtype)
        for layer in layers:
            layer.device, layer.minibatch = None, layers[0].minibatch
            with layer.blamed():
                layer.configure_run(seed=self.seed, dtype=self.dtype)
                layer.prepare()

    def complete(self) -> list[Layer]:
        """The layers, with all their weights. They must still fit the encoding."""
        layers = self.whole()
        self._check_outputs()
        if not all(weights.state(layers).values()):
            self.allocate(1)
        return layers

    def _check_outputs(self) -> None:
        if self.encoding is not None:
            matching.check_outputs(self.encoding, self.targets)

    @contextmanager
    def binding(
        self, device: Device, fuse: bool, order: Sequence[Unit], derived: Sequence[Unit] = ()
    ) -> Iterator[None]:
        """Initialize the layers within, and what is `derived` from them, to run in this `order`."""
        self._binder.derived = derived or self._binder.derived
        with self._binder.binding(self.whole(), order, device, fuse):
            yield

    # Predicting

    def predict(
        self,
        inputs: Any,
        *,
        batch_size: int | None = None,
        backend: str | Device | None = None,
        fuse: bool = True,
        check_scale: bool = True,
    ) -> NDArray[Any]:
        """Probabilities, or outputs in the targets' units. It runs where the net last ran."""
        layers, outputs, encoding = self.whole(), self.outputs, self.encoding
        self._check_outputs()
        most = prediction.rows_that_fit(layers) if batch_size is None else batch_size
        most = validation.integer("batch_size", most)
        device, parts = open_device(backend or layers[0].device), []
        for columns in user_data.batches(inputs, self.sources, encoding, check_scale):
            self._bind(len(next(iter(columns.values()))), most, device, fuse)
            order = self._binder.in_turn(layers)
            parts.append(prediction.run(columns, self.inputs, order, outputs, encoding))
        results = np.concatenate([part[OUTPUT] for part in parts])
        if encoding is None:
            return results
        return self.loss.of(OUTPUT, encoding).predictions(results, encoding.targets[OUTPUT])

    def _bind(self, samples: int, batch_size: int, device: Device, fuse: bool) -> None:
        """Layers that are bound well enough stay so, be it for training."""
        layers, rows = self.whole(), min(batch_size, max(samples, 1))
        is_ready = self._binder.is_ready(layers, device, validation.switch("fuse", fuse))
        if is_ready and rows <= layers[0].output.shape[0] <= batch_size:
            return
        if (caller := self.workflow._running) is not None:
            raise GraphError(
                f"{caller.label} calls predict within a fit, where it takes no batch_size, backend "
                "or fuse of its own: leave those out, or save the model and load a copy"
            )
        footprint.check(layers, rows, device, self.dtype, fuse, None)
        self.allocate(rows)
        with self.binding(device, fuse, layers), device.building_together():
            for layer in layers:
                layer.initialize(device)

    # Files

    def description(self) -> State:
        """All that a file holds of the model, but for its layers' weights."""
        encoding = {} if self.encoding is None else self.encoding.state()
        state: State = {"fits": self.fits, "steps": self.steps, **nest("encoding", encoding)}
        if self.inputs:
            layers = self.whole()
            state["model"] = {
                "layers": saving.describe(layers),
                "labels": [layer.label for layer in layers],
                "inputs": list(self.inputs),
                "dtype": self.dtype,
                **self.keywords(),
                **self.normalization.state(self.encoding, layers),
            }
        return state

    def keywords(self) -> dict[str, Any]:
        return {"normalization": self.normalization.mode, **self.loss.state()}

    def adopt(self, state: Mapping[str, Any]) -> None:
        """Take a saved model's encoding and its counts."""
        self.fits, self.steps = (
            validation.integer(f"the saved {name}", state[name], least=0)
            for name in ("fits", "steps")
        )
        encoding = unnest("encoding", state)
        self.encoding = Preprocessing.from_state(encoding) if encoding else None

    def save(self, path: Path) -> None:
        layers, state = self.complete(), self.description()
        for layer in layers:
            state |= nest(f"units/{layer.label}", layer.state())
        write_snapshot(path, on_host(state))

    @classmethod
    def load(cls, path: Path) -> Model:
        """The model in a file from `save`, or in a snapshot. No code is run."""
        state = read_snapshot(path)
        with saving.reading(f"load {path}"):
            if "model" not in state:
                raise JariloValueError("it is of a hand-wired workflow, which alone can resume it")
            saved = state["model"]
            saving.check_defined(path, saved["layers"])
            given = {name: saved["layers"][i]["settings"] for i, name in enumerate(saved["inputs"])}
            model = cls(
                {name: x["shape"] for name, x in given.items()},
                input_dtype={name: "int32" for name, x in given.items() if x["integers"]},
                normalization=saved["normalization"],
                loss=Loss.from_state(saved),
                dtype=validation.real_dtype("dtype", saved["dtype"]).name,
            )
            layers = saving.rebuild(model.workflow, model.inputs.values(), saved["layers"])
            saving.check_backed(layers, state)
            model.allocate(1)
            for layer, label in zip(layers, saved["labels"], strict=True):
                with layer.blamed():
                    layer.restore(unnest(f"units/{label}", state))
            if name := weights.first_not_finite(weights.state(layers)):
                raise JariloValueError(f"the saved {name} is not finite")
            model.normalization.restore(saved, layers)
            model.adopt(state)
            model.complete()
        return model
