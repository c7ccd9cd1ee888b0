"""StandardWorkflow: write the forward graph, and the rest is derived."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jarilo.data import Dataset
from jarilo.data.dataset import OUTPUT
from jarilo.data.tokenizer import Tokenizer
from jarilo.devices import Device
from jarilo.errors import GraphError, JariloTypeError, JariloValueError
from jarilo.graph import Repeater, Unit
from jarilo.model import backward, files, footprint, lengths, saving
from jarilo.model.inputs import Input, Shapes
from jarilo.model.loss import Choice, Loss
from jarilo.model.model import Model
from jarilo.storage import PathLike
from jarilo.units import BatchNorm, Layer
from jarilo.units.losses.evaluator import Evaluator
from jarilo.units.metrics import names_in
from jarilo.workflows import fine_tuning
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

    With a `tokenizer`, a net that begins with a TokenEmbedding takes texts.
    `layers` and `loss_function` build the net from a Veles list, which brings Veles' defaults.
    """

    _listed: LayerList | None = None

    def __init__(
        self,
        *,
        input_shape: Shapes | None = None,
        input_dtype: str | Mapping[str, str] | None = None,
        tokenizer: Tokenizer | None = None,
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
            brought = {"dtype": model.dtype, "seed": model.seed, **fine_tuning.keywords(model)}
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
        self.tokenizer = tokenizer or model.tokenizer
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
    def tokenizer(self) -> Tokenizer | None:
        return self.model.tokenizer

    @tokenizer.setter
    def tokenizer(self, tokenizer: Tokenizer | None) -> None:
        if not isinstance(tokenizer, Tokenizer | None):
            kind = type(tokenizer).__name__
            raise JariloTypeError(f"tokenizer must be a jarilo.data.Tokenizer, not this {kind}")
        self.model.tokenizer = tokenizer

    @property
    def layers(self) -> list[Layer]:
        """The forward graph so far, in the order in which it runs, from the inputs on."""
        return self.model.layers

    def whole_model(self) -> Model:
        return self.model

    def freeze(self, *layers: Layer | str | list[Layer | str]) -> None:
        """Keep layers as they are in training: all so far, or these, also by labels or patterns."""
        self._set_frozen(layers, True)

    def unfreeze(self, *layers: Layer | str | list[Layer | str]) -> None:
        self._set_frozen(layers, False)

    def _set_frozen(self, given: tuple[Any, ...], frozen: bool) -> None:
        self._check_between_fits("freeze" if frozen else "unfreeze")
        layers = [x for each in given for x in (each if isinstance(each, list) else [each])]
        if layers or not given:
            self.model.set_frozen(layers, frozen)

    def remove_head(self, after: Layer | str | None = None, **loss: Any) -> Layer:
        """Remove the last layer with weights, or all that follows `after`. Build on the result.

        The next `fit` learns the new head's classes or scale, and keeps the inputs' scaling. The
        keywords name its loss, as the constructor's do.
        """
        self._check_between_fits("remove_head")
        return self.model.remove_head(after, Loss(**loss) if loss else None)

    def remove(self, unit: Unit) -> None:
        super().remove(unit)
        self.model.follow_heads()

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
        from jarilo.interop import pytorch_weights

        file, model = as_path("the weights' file", path), self.model
        rename = {} if rename is None else rename
        loaded = pytorch_weights.load(model.whole(), file, model.dtype, rename, leave_out)
        model.mark_pretrained(loaded)

    @staticmethod
    def load(path: PathLike, **defaults: Any) -> "StandardWorkflow":
        """The model in a file from `save`, in a snapshot, or in a run's folder. No code is run.

        A folder has the weights that its fit ends with: under `patience`, the best. The keywords
        are `data`, and defaults for `fit`.
        """
        file = run_folder.model_file(given := as_path("the model's file", path))
        return StandardWorkflow(model=files.load(file, best=file != given), **defaults)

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
        if "model" not in saved or saved.get("by_hand"):
            raise JariloValueError("the snapshot is of a hand-wired workflow")
        for name, record in zip(self.inputs, saved["model"]["layers"], strict=False):
            if name in lengths.free_inputs(self.model):  # The data will set its length.
                self.model.set_length(record["settings"]["shape"][0], name)
        saving.check_same(self.model.whole(), saved["model"]["layers"])
        identity.check_same(saved["model"], files.keywords(self.model))

    def _initialize(self, device: Device) -> None:
        if not self.loop:
            raise JariloValueError("there is no training graph yet: call fit, or build")
        model, settings, rows = self.model, self.settings, self.loader.max_minibatch_size
        state = settings.optimizer_class.values_per_weight()
        footprint.check(model.whole(), rows, device, model.dtype, settings.fuse, state)
        model.allocate(rows)
        if settings.out is not None:
            files.description(model)  # A net that cannot be saved is refused before it trains.
        self._backward.pack()
        order = self.run_order().units
        with model.binding(device, settings.fuse, order, self._backward.units):
            super()._initialize(device)

    def _check_predicting(self, backend: str | Device | None) -> None:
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
