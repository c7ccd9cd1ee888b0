"""StandardWorkflow: write the forward graph, and the rest is derived."""

import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jarilo import storage, validation
from jarilo.data import Dataset
from jarilo.data.dataset import as_samples
from jarilo.devices import Device, Shape, open_device
from jarilo.errors import JariloValueError
from jarilo.graph import Repeater
from jarilo.interop import onnx_export, pytorch_weights
from jarilo.model import backward, footprint, frames, fusion, net, prediction, task, weights
from jarilo.model.loss import Loss
from jarilo.model.scaling import Scaling
from jarilo.notebook import Text
from jarilo.storage import PathLike, State, nest, unnest
from jarilo.units import BatchNorm, Layer
from jarilo.units.control.snapshotter import on_host
from jarilo.units.losses.evaluator import Evaluator
from jarilo.units.updates import Update
from jarilo.workflows import mid_run, model_file
from jarilo.workflows.defaults import PRETRAINED_STEPS
from jarilo.workflows.loop import unused_settings
from jarilo.workflows.run import run_folder
from jarilo.workflows.settings import as_path
from jarilo.workflows.training import TrainingWorkflow
from jarilo.workflows.veles.layer_list import VELES_DEFAULTS, Entries, LayerList

NORMALIZATIONS = ("standard", "none")

logger = logging.getLogger("jarilo")


class StandardWorkflow(TrainingWorkflow):
    """A net that is any acyclic graph of layers, from `input` to one output.

    Labels train it with softmax cross-entropy, and other targets with the squared error, unless
    `loss` is "binary_cross_entropy". Unless `normalization` is "none", the first `fit` standardizes
    each channel or feature; for weights that were given, only if it is "standard". These and
    `label_smoothing` are part of the model. Other keywords are defaults for `fit`.

    `layers` and `loss_function` build the net from a Veles list, which brings Veles' defaults.
    """

    _listed: LayerList | None = None

    def __init__(
        self,
        *,
        input_shape: int | Shape,
        data: Dataset | None = None,
        layers: Entries | None = None,
        loss_function: str | None = None,
        normalization: str | None = None,
        loss: str = "auto",
        label_smoothing: float = 0.0,
        name: str | None = None,
        **defaults: Any,
    ) -> None:
        if layers is None and loss_function is not None:
            raise JariloValueError("loss_function goes with a list of layers; else set loss")
        if layers is not None and loss != "auto":
            raise JariloValueError("a list of layers takes a loss_function, and no loss")
        self._scaling = Scaling(insists=normalization == "standard")
        if normalization is None:
            normalization = "standard" if layers is None else "none"
        brought = {} if layers is None else VELES_DEFAULTS
        super().__init__(data=data, name=name, **(brought | defaults))
        self._given_defaults = unused_settings.named(defaults)
        self.normalization = validation.choice("normalization", normalization, NORMALIZATIONS)
        self.loss = Loss(loss, label_smoothing)
        self._binder = fusion.Binder(self)
        self.input = net.Input(self, shape=input_shape)
        if layers is not None:
            self._listed = LayerList(self.input, layers, loss_function)
            if data is not None:
                self._chosen_data(data)

    @property
    def layers(self) -> list[Layer]:
        """The forward graph so far, in the order in which it runs, from `input` on."""
        return net.in_order(self._forward_units())

    @property
    def classes(self) -> NDArray[Any] | None:
        """A trained classifier's labels, in the order of the columns that `predict` returns."""
        return None if self.encoding is None else self.encoding.classes

    def summary(self) -> str:
        """A table of the layers, with their shapes and parameter counts, and unused columns."""
        return Text(net.summarize(self._net()) + frames.left_out(self.encoding))

    # Training

    def create_workflow(self) -> None:
        layers, binary = self._net(), self.loss.is_binary
        self._data = task.conform(self._data, self.input.shape, layers[-1], binary=binary)
        if self.encoding is None:
            standardize = self.normalization == "standard"
            self.encoding = self._scaling.first_encoding(
                self._data, layers, standardize=standardize, binary=binary
            )
        self._scaling.is_stated |= self._data.mean is not None
        self.encoding = frames.after_learning(self.encoding, self._data)
        task.check_encoding(self.encoding, self._data.train, layers[-1], binary=binary)
        self.encoding = self.encoding.going_on_with(self._data)

        repeater = Repeater(self).link_from(self.start_point)
        loader = self.link_loader(repeater)
        loader.minibatch_data = self.input.output
        self.input.link_from(loader)
        evaluator = self.link_evaluator(layers[-1])
        self._backward = derived = backward.derive(self, layers, evaluator)
        self._binder.derived = derived.units
        for unit in derived.units:
            unit.gate_skip = unit.usual_gate = ~loader.training
        update = self.link_update(derived.gradients, *derived.ends)
        if self._listed is not None:
            self._listed.rules.apply(update, self.settings)
        is_still = np.all(np.asarray(update.learning_rate) == 0)
        for norm in self.units_of(BatchNorm):
            norm.holds_statistics = bool(is_still and norm.has_statistics)
        decision = self.link_decision(evaluator, update)
        snapshotter = self.link_snapshotter(decision)
        repeater.link_from(snapshotter).gate_block = decision.complete
        self.end_point.link_from(snapshotter).gate_block = ~decision.complete

    def link_evaluator(self, last: Layer) -> Evaluator:
        return self.loss.evaluator(self, self.loader, last)

    def _initialize(self, device: Device) -> None:
        if not self._created:
            raise JariloValueError("there is no training graph yet: call fit, or build")
        rows = self.loader.max_minibatch_size
        settings = self.settings
        moments = int(settings.momentum > 0) if settings.optimizer == "sgd" else 2
        footprint.check_training(self._net(), rows, device, settings.dtype, settings.fuse, moments)
        self._shape_net(rows)
        if self.settings.out is not None:
            net.describe(self._net())  # A net that cannot be saved is refused before it trains.
        self._backward.pack()
        order = self._schedule().first_turns
        with self._binder.binding(self._net(), order, device, self.settings.fuse):
            super()._initialize(device)

    def _check_settings_used(self) -> None:
        super()._check_settings_used()
        if self._listed is not None:
            given = self._given_defaults | self._given_keywords
            self._listed.rules.check_followed(self.units_of(Update)[0], given)

    def _announce(self) -> None:
        logger.info("%s", self.summary())
        super()._announce()

    # Using the model

    def predict(
        self,
        inputs: ArrayLike,
        *,
        batch_size: int | None = None,
        backend: str | Device | None = None,
        fuse: bool | None = None,
        check_scale: bool = True,
    ) -> NDArray[Any]:
        """For samples as `fit` takes them: probabilities, or outputs in the targets' units.

        By default it has the last fit's batch size and `fuse`, and runs where the net last ran.
        Before any fit, it gives the last layer's outputs for the inputs as they are.
        `check_scale` refuses pixels from 0 to 1 for a model of 0 to 255, and the reverse.
        """
        inputs = frames.as_inputs(inputs, self.encoding.schema if self.encoding else None)
        samples = task.shaped("the inputs", as_samples("the inputs", inputs), self.input.shape)
        if validation.switch("check_scale", check_scale) and self.encoding is not None:
            self.encoding.check_scale("the inputs", samples, self.input.shape)
        layers, source = self._checked_net(), self.input.output
        if batch_size is None:
            usual = self.settings.batch_size
            batch_size = usual if self._created else prediction.rows_that_fit(layers, usual)
        rows = min(validation.integer("batch_size", batch_size), max(len(samples), 1))
        device = open_device(backend or self.input.device or self.settings.backend)
        fuse = self.settings.fuse if fuse is None else validation.switch("fuse", fuse)
        fits = rows <= source.shape[0] <= batch_size
        is_ready = fits and self._binder.is_ready(layers, device, fuse)
        mid_run.check_predicting(self, is_ready=is_ready)
        if not is_ready:
            footprint.check_predicting(layers, rows, device, self.settings.dtype, fuse)
            self._shape_net(rows)
            with self._binder.binding(layers, layers, device, fuse), device.building_together():
                for layer in layers:
                    layer.initialize(device)
        results = prediction.outputs_for(samples, self._binder.in_turn(layers), self.encoding)
        return results if self.encoding is None else self.loss.predictions(results, self.encoding)

    def save(self, path: PathLike) -> None:
        """Write the model: its graph, its weights and its normalization. `load` reads it."""
        self._fill_weights()
        state = self._model_state()
        for layer in self._net():
            state |= nest(f"units/{layer.label}", layer.state())
        storage.write_snapshot(as_path("the model's file", path), on_host(state))

    def export(self, path: PathLike) -> None:
        """Write an ONNX file that computes what `predict` does, in float32."""
        if (file := as_path("the ONNX file", path)).suffix.lower() != ".onnx":
            raise JariloValueError(f"the name of an ONNX file ends in .onnx, unlike {file}")
        self._fill_weights()
        contents = onnx_export.serialize(self._checked_net(), self.encoding, self.loss)
        storage.write_atomically(file, contents)

    def load_pytorch(
        self,
        path: PathLike,
        *,
        rename: Mapping[str, str] | None = None,
        leave_out: str | Iterable[str] = (),
    ) -> None:
        """Take the weights of the PyTorch modules that have our layers' names, from safetensors.

        `rename` maps the file's names to ours. What `leave_out` then names is passed over, in the
        net and in the file. Both take a tensor, a layer or a module that holds several.
        """
        file, dtype = as_path("the weights' file", path), self.settings.dtype
        layers, rename = self._net(), {} if rename is None else rename
        loaded = pytorch_weights.load(layers, file, dtype, rename, leave_out)
        self.encoding = self._scaling.after_loading(self.encoding, loaded, layers)
        self._earlier_steps = max(self._earlier_steps, PRETRAINED_STEPS)

    @staticmethod
    def load(path: PathLike) -> "StandardWorkflow":
        """The model in a file from `save`, in a snapshot, or in a run's folder. No code is run."""
        file = model_file.find(as_path("the model's file", path))
        state = model_file.read(file)
        with run_folder.reading_snapshot(f"load {file}"):
            model = state["model"]
            workflow = StandardWorkflow(
                input_shape=model["layers"][0]["settings"]["shape"],
                normalization=model["normalization"],
                dtype=model["dtype"],
                **{name: model[name] for name in Loss().keywords() if name in model},
            )
            layers = net.rebuild(workflow, workflow.input, model["layers"])
            net.check_backed(layers, state)
            workflow._shape_net(1)
            for layer, label in zip(layers, model["labels"], strict=True):
                with layer.blamed():
                    layer.restore(unnest(f"units/{label}", state))
            if name := weights.first_not_finite(weights.learnt(layers)):
                raise JariloValueError(f"the saved {name} is not finite")
            workflow._scaling.restore(model, layers)
            # The net is not compared with the file, since layers may have gained settings.
            TrainingWorkflow._adopt(workflow, state)
            made = state.get("units/FullBatchLoader/step", 0)  # by the run of a snapshot
            workflow._earlier_steps += validation.integer("the saved step", made, least=0)
            workflow._checked_net()
        return workflow

    def _chosen_data(self, data: Dataset | None) -> Dataset:
        data = super()._chosen_data(data)
        if self._listed is not None:
            self._listed.size_output(self.layers[-1], data)
        return data

    def _input_width(self) -> int:
        return math.prod(self.input.shape)

    def _depth(self) -> int:
        return net.depth(self._net())

    def _forward_units(self) -> list[Layer]:
        return [x for x in self.units if isinstance(x, Layer) and x not in self._created]

    def _net(self) -> list[Layer]:
        return net.whole(self._forward_units())

    def _checked_net(self) -> list[Layer]:
        layers = self._net()
        if self.encoding is not None:
            task.check_outputs(self.encoding, layers[-1], binary=self.loss.is_binary)
        return layers

    def _fill_weights(self) -> None:
        if not all(weights.learnt(self._net()).values()):
            self._shape_net(1)

    def _shape_net(self, rows: int) -> None:
        """Give every layer its output and its parameters, in the run's type, on the host."""
        dtype = self.settings.dtype
        self._binder.undo()
        self._seed_layers()
        weights.convert(weights.learnt(self.units_of(Layer)), dtype)
        self.input.output.allocate((rows, *self.input.shape), dtype)
        for layer in self._net():
            layer.device, layer.minibatch = None, self.input.minibatch
            with layer.blamed():
                layer.prepare()

    def _model_state(self) -> State:
        layers = self._net()
        model = {
            "layers": net.describe(layers),
            "labels": [layer.label for layer in layers],
            "normalization": self.normalization,
            "dtype": self.settings.dtype,
            **self.loss.keywords(),
            **self._scaling.state(self.encoding, layers),
        }
        return {**super()._model_state(), "model": model}

    def _adopt(self, saved: Mapping[str, Any]) -> None:
        if "model" not in saved:
            raise JariloValueError("the snapshot is of a hand-wired workflow")
        net.check_same(self._net(), saved["model"]["layers"])
        ours = {"normalization": self.normalization, **self.loss.keywords()}
        run_folder.check_same({**Loss().keywords(), **saved["model"]}, ours)
        super()._adopt(saved)


load = StandardWorkflow.load
