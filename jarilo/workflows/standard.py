"""StandardWorkflow: write the forward graph, and the rest is derived."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jarilo import storage, validation
from jarilo.data import Dataset
from jarilo.data.dataset import OUTPUT
from jarilo.devices import Device
from jarilo.errors import GraphError, JariloTypeError, JariloValueError
from jarilo.graph import Repeater
from jarilo.interop import onnx_export, pytorch_weights
from jarilo.model import backward, evaluation, footprint, saving, user_data
from jarilo.model.inputs import Input, Shapes
from jarilo.model.loss import Choice, Loss
from jarilo.model.model import Model
from jarilo.storage import PathLike
from jarilo.units import BatchNorm, Layer
from jarilo.units.losses.evaluator import Evaluator
from jarilo.units.metrics import Metrics, names_in
from jarilo.workflows.run import identity, run_folder
from jarilo.workflows.settings import as_path
from jarilo.workflows.training import TrainingWorkflow
from jarilo.workflows.veles.layer_list import VELES_DEFAULTS, Entries, LayerList


class StandardWorkflow(TrainingWorkflow):
    """A Model, and the loop that trains it, which is derived from the model's layers.

    Unless a `loss` is named, labels train it with softmax cross-entropy, and other targets with the
    squared error. Unless `normalization` is "none", the first `fit` standardizes each channel or
    feature; for weights that were given, only if it is "standard". These and the other settings of
    the loss are part of the model. Other keywords are defaults for `fit`.

    `layers` and `loss_function` build the net from a Veles list, which brings Veles' defaults.
    """

    _listed: LayerList | None = None

    def __init__(
        self,
        *,
        input_shape: Shapes | None = None,
        input_dtype: str | Mapping[str, str] | None = None,
        model: Model | None = None,
        data: Dataset | None = None,
        layers: Entries | None = None,
        loss_function: str | None = None,
        normalization: str | None = None,
        loss: Choice | Mapping[str, Choice] = "auto",
        label_smoothing: float = 0.0,
        ignore_label: int | None = None,
        loss_weights: Mapping[str, float] | None = None,
        name: str | None = None,
        **defaults: Any,
    ) -> None:
        if layers is None and loss_function is not None:
            raise JariloValueError("loss_function goes with a list of layers; else set loss")
        if layers is not None and loss != "auto":
            raise JariloValueError("a list of layers takes a loss_function, and no loss")
        brought = {} if layers is None else VELES_DEFAULTS
        if model is not None:
            has_loss = loss != "auto" or label_smoothing or loss_weights or ignore_label is not None
            if any((input_shape, input_dtype, normalization, has_loss)):
                raise JariloTypeError("a model brings its own inputs, normalization and loss")
            brought = {"dtype": model.dtype, "seed": model.seed}
        elif input_shape is None or (isinstance(input_shape, Mapping) and not input_shape):
            raise JariloTypeError("StandardWorkflow needs input_shape, the shape of one sample")
        else:
            model = Model(
                input_shape,
                input_dtype=input_dtype,
                normalization="none" if normalization is None and layers else normalization,
                loss=Loss(loss, label_smoothing, ignore_label, loss_weights),
            )
        super().__init__(data=data, name=name, **(brought | defaults))
        self.given_defaults &= defaults.keys()
        model.move_to(self)
        self.model, model.dtype, model.seed = model, self.defaults.dtype, self.defaults.seed
        if layers is not None:
            self._listed = LayerList(self.input, layers, loss_function)
            if data is not None:
                self.checked_data(data)

    # The model

    @property
    def input(self) -> Input:
        return self.model.input

    @property
    def inputs(self) -> dict[str, Input]:
        return self.model.inputs

    @property
    def outputs(self) -> dict[str, Layer]:
        return self.model.outputs

    @outputs.setter
    def outputs(self, outputs: Mapping[str, Layer]) -> None:
        self.model.outputs = outputs

    @property
    def layers(self) -> list[Layer]:
        """The forward graph so far, in the order in which it runs, from the inputs on."""
        return self.model.layers

    @property
    def classes(self) -> Any:
        """A trained classifier's labels, in the order of the columns that `predict` returns."""
        return self.model.classes

    def summary(self) -> str:
        """A table of the layers, with their shapes and parameter counts, and unused columns."""
        return self.model.summary()

    def predict(
        self,
        inputs: Any,
        *,
        batch_size: int | None = None,
        backend: str | Device | None = None,
        fuse: bool | None = None,
        check_scale: bool = True,
    ) -> Any:
        """For samples as `fit` takes them: probabilities, or outputs in the targets' units.

        By default it has the last fit's batch size and `fuse`, and runs where the net last ran.
        Before any fit, it gives the last layer's outputs for the inputs as they are.
        `check_scale` refuses pixels from 0 to 1 for a model of 0 to 255, and the reverse.
        """
        how = self._for_predicting(batch_size, backend, fuse)
        return self.model.predict(inputs, **how, check_scale=check_scale)

    def evaluate(
        self,
        inputs: Any = None,
        targets: Any = None,
        *,
        metrics: Metrics | None = None,
        sample_weight: ArrayLike | None = None,
        batch_size: int | None = None,
        backend: str | Device | None = None,
        fuse: bool | None = None,
    ) -> dict[str, float]:
        """The loss and the metrics, for data as `fit` takes them. Of a Dataset, the last split's.

        The usual metrics come with those in `metrics`, or else with those of the last fit.
        """
        model, how = self.model, self._for_predicting(batch_size, backend, fuse)
        if inputs is None or isinstance(inputs, Dataset):
            whole = super().checked_data(inputs)
            inputs = Dataset(
                [*whole.splits.values()][-1], full_scale=whole.full_scale, schema=whole.schema
            )
        known: Any = {"encoding": model.encoding, "sources": model.sources}
        data = user_data.as_dataset(
            inputs, targets, None, None, sample_weight=sample_weight, **known
        )
        assert data is not None
        wanted = self.settings.metrics or model.metrics if metrics is None else metrics
        forward = partial(model.plain_outputs, **how, check_scale=False)
        return evaluation.evaluate(model, data, wanted or (), forward, how["batch_size"])

    def _for_predicting(
        self, batch_size: int | None, backend: str | Device | None, fuse: bool | None
    ) -> dict[str, Any]:
        settings, layers = self.settings, self.model.whole()
        self._check_between_steps()
        usual = settings.batch_size if self.loop else self.model.rows_that_fit(settings.batch_size)
        usual = self.loader.max_minibatch_size if self._running else usual
        return {
            "batch_size": validation.integer("batch_size", usual if batch_size is None else batch_size),
            "backend": backend or layers[0].device or settings.backend,
            "fuse": settings.fuse if fuse is None else fuse,
        }

    def save(self, path: PathLike) -> None:
        """Write the model: its graph, its weights and its normalization. `load` reads it."""
        self.model.save(as_path("the model's file", path))

    def export(self, path: PathLike) -> None:
        """Write an ONNX file that computes what `predict` does, in float32."""
        if (file := as_path("the ONNX file", path)).suffix.lower() != ".onnx":
            raise JariloValueError(f"the name of an ONNX file ends in .onnx, unlike {file}")
        model = self.model
        contents = onnx_export.serialize(model.complete(), model.encoding, model.loss)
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
        file, model = as_path("the weights' file", path), self.model
        rename = {} if rename is None else rename
        loaded = pytorch_weights.load(model.whole(), file, model.dtype, rename, leave_out)
        model.mark_pretrained(loaded)

    @staticmethod
    def load(path: PathLike) -> "StandardWorkflow":
        """The model in a file from `save`, in a snapshot, or in a run's folder. No code is run."""
        file = run_folder.model_file(as_path("the model's file", path))
        return StandardWorkflow(model=Model.load(file))

    # The loop

    def create_workflow(self) -> None:
        self._data, layers = self.model.adapt(self._data), self.model.whole()
        self.model.metrics = names_in(self.settings.metrics)
        repeater = Repeater(self).link_from(self.start_point)
        loader = self.link_loader(repeater)
        for name, source in self.inputs.items():
            loader.inputs[name] = source.link_from(loader).output
        evaluators = {layer: self.link_evaluator(layer) for layer in self.outputs.values()}
        self._backward = derived = backward.derive(self, layers, evaluators)
        for unit in derived.units:
            unit.gate_skip = unit.usual_gate = ~loader.training
        update = self.link_update(derived.gradients, *derived.ends)
        if self._listed is not None:
            self._listed.rules.apply(update, self.settings)
            self._listed.rules.check_followed(update, self.given_defaults | self.given_keywords)
        is_still = np.all(np.asarray(update.learning_rate) == 0)
        for norm in self.units_of(BatchNorm):
            norm.holds_statistics = bool(is_still and norm.has_statistics)
        named: Any = dict(zip(self.outputs, evaluators.values(), strict=True))
        decision = self.link_decision(named if len(named) > 1 else named.popitem()[1], update)
        snapshotter = self.link_snapshotter(decision)
        repeater.link_from(snapshotter).gate_block = decision.complete
        self.end_point.link_from(snapshotter).gate_block = ~decision.complete

    def link_evaluator(self, last: Layer) -> Evaluator:
        """The loss of one output."""
        name = next((name for name, x in self.outputs.items() if x is last), OUTPUT)
        return self.model.loss.evaluator(self, self.loader, last, name)

    def checked_data(self, data: Dataset | None) -> Dataset:
        data = super().checked_data(data)
        if self._listed is not None:
            self._listed.size_output(self.layers[-1], data)
        return data

    def check_resumable(self, saved: Mapping[str, Any]) -> None:
        if "model" not in saved:
            raise JariloValueError("the snapshot is of a hand-wired workflow")
        saving.check_same(self.model.whole(), saved["model"]["layers"])
        identity.check_same(saved["model"], self.model.keywords())

    def _initialize(self, device: Device) -> None:
        if not self.loop:
            raise JariloValueError("there is no training graph yet: call fit, or build")
        model, settings, rows = self.model, self.settings, self.loader.max_minibatch_size
        state = settings.optimizer_class.values_per_weight()
        footprint.check(model.whole(), rows, device, model.dtype, settings.fuse, state)
        model.allocate(rows)
        if settings.out is not None:
            model.description()  # A net that cannot be saved is refused before it trains.
        self._backward.pack()
        order = self.run_order().units
        with model.binding(device, settings.fuse, order, self._backward.units):
            super()._initialize(device)

    def _check_between_steps(self) -> None:
        """`predict` uses the Arrays of the step."""
        if (caller := self._running) is None:
            return
        order = self.run_order().units
        end = max(map(order.index, self._backward.units))
        if caller in order[order.index(self.loader) : end + 1]:
            raise GraphError(
                f"{caller.label} calls predict in the middle of a step, whose values that would "
                f"overwrite: link it from {self.decision.label}"
            )


load = StandardWorkflow.load
