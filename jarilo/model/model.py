"""Model: a net with named inputs and outputs, and what turns users' samples into its inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jarilo import validation
from jarilo.data import Dataset
from jarilo.data.dataset import OUTPUT, Columns
from jarilo.data.lazy import in_blocks
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.tokenizer import Tokenizer
from jarilo.data.transforms import Ids, Labels, Normalizer
from jarilo.devices import Device, open_device
from jarilo.errors import GraphError
from jarilo.model import lengths, matching, user_data, weights
from jarilo.model.inputs import Shapes
from jarilo.model.links import Link
from jarilo.model.loss import Loss
from jarilo.model.net import Net, Values
from jarilo.model.normalization import Normalization
from jarilo.model.summary import summarize
from jarilo.notebook import Text
from jarilo.units import Layer
from jarilo.units.layers.normalization import Normalization as NormalizingLayer

# Weights that were trained elsewhere count as having had so many steps.
PRETRAINED_STEPS = 1000


class Model(Net):
    """A net with its losses, and with the `encoding` that its first data have chosen.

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
        super().__init__(input_shape, input_dtype, dtype, seed)
        self.normalization = Normalization(normalization)
        self.loss = loss or Loss()
        self.encoding: Preprocessing | None = None
        self.tokenizer: Tokenizer | None = None  # for texts, in place of an input's ids
        self._tokens = ""  # what the summary says of the latest fit's texts
        self.links: dict[Layer, Link] = {}  # of the outputs of an imported net
        self.metrics: Any = None  # the names of those that the last fit asked for
        self.origin: dict[str, Any] | None = None  # as JSON values: the checkpoint that it began as
        self.fits, self.steps = 0, 0  # that have made the weights
        self.is_pretrained = False  # whether weights have come from elsewhere
        self._heads: dict[Layer, str] = {}  # the outputs that the encoding's targets are for
        self._trained: list[Layer] = []  # those that the `steps` were made with

    @property
    def classes(self) -> Any:
        """A trained classifier's labels, by the columns of `predict`. Named outputs give a dict."""
        targets = {} if self.encoding is None else self.encoding.targets
        found = {name: x.classes for name, x in targets.items() if isinstance(x, Labels)}
        if not targets and self.origin is not None:
            return next(iter(self.targets.values())).classes
        return found.get(OUTPUT) if targets.keys() <= {OUTPUT} else found

    def summary(self) -> str:
        """A table of the layers, with their shapes and parameter counts; losses; unused columns."""
        table, losses = summarize(self.whole()), self.loss.summary(self.outputs, self.encoding)
        return Text(table + losses + user_data.left_out(self.encoding) + self._tokens)

    # Changing the outputs

    def remove_head(self, after: Layer | str | None, loss: Loss | None) -> Layer:
        """Remove all that follows a layer, and return that one.

        By default it is the source of the last layer with weights. Without a `loss`, outputs that
        stay keep theirs, and otherwise the next targets choose one.
        """
        layers = self.layers
        if after is None:
            weighted = [x for x in layers if weights.has_matrix(x)]
            if len(self._outputs) > 1 or not weighted:
                raise GraphError("name the layer after which the head begins")
            after = weighted[-1].sources[0]
        base, head = self.find(after)[-1], list[Layer]()
        for layer in layers:
            if any(source is base or source in head for source in layer.sources):
                head.append(layer)
        if not head:
            raise GraphError(f"nothing follows {base.label}, so there is no head to remove")
        self._outputs = {name: x for name, x in self._outputs.items() if x not in head}
        for layer in reversed(head):
            self.workflow.remove(layer)
        self.loss = loss or (self.loss if self._outputs else Loss())
        self.follow_heads()
        return base

    def follow_heads(self) -> None:
        """Classes and scales of targets go with the layer that has been trained on them."""
        self._follow_links()
        names = {layer: name for name, layer in self._outputs.items()} or {
            x: OUTPUT for x, name in self._heads.items() if name == OUTPUT or x is self.layers[-1]
        }
        heads = {x: names[x] for x in names if x in self._heads and x.workflow is not None}
        if self.encoding is not None and heads != self._heads:
            targets = {name: self.encoding.targets[self._heads[x]] for x, name in heads.items()}
            self.encoding, self._heads = replace(self.encoding, targets=targets), heads

    def _follow_links(self) -> None:
        """A link counts only while its layer is an output."""
        self.links = {x: link for x, link in self.links.items() if x.workflow is not None}
        linked = (self._outputs or {OUTPUT: self.layers[-1]}) if self.links else {}
        self.loss.links = {name: self.links[x] for name, x in linked.items() if x in self.links}

    def whole(self) -> list[Layer]:
        self._follow_links()  # Layers may have been added.
        return super().whole()

    def _name_outputs(self, outputs: Mapping[str, Layer]) -> None:
        super()._name_outputs(outputs)
        self.follow_heads()

    def earlier_steps(self) -> int:
        """Those that the weights which are to be trained have had. A new head has had none."""
        weighted = [x for x in self._trained if x.workflow is not None and x.parameter_names()]
        return 0 if weighted and all(layer.frozen for layer in weighted) else self.steps

    def trains_only_heads(self) -> bool:
        """Whether there are layers to train, and the weights of none come after another's."""
        depths: dict[Layer, int] = {}
        for layer in self.layers:
            before = max((depths[source] for source in layer.sources), default=0)
            depths[layer] = before + (weights.has_matrix(layer) and not layer.frozen)
        return max(depths.values(), default=0) == 1

    def fragile_layers(self) -> int:
        """How many layers of a pretrained net are trained with no normalization after them.

        Packed tokens have one in each block.
        """

        def is_normalized(layer: Layer) -> bool:
            norms = (x for x in layer.links_to if isinstance(x, NormalizingLayer))
            return layer.sequences is not None or any(not x.frozen for x in norms)

        trained = (x for x in self.layers if weights.has_matrix(x) and not x.frozen)
        return sum(not is_normalized(x) for x in trained) if self.is_pretrained else 0

    # Data and weights

    @property
    def sources(self) -> dict[str, matching.Source]:
        inputs = self.inputs.items()
        return {name: matching.Source(x, x.shape, x.integers, self.tokenizer) for name, x in inputs}

    @property
    def targets(self) -> dict[str, matching.Target]:
        targets, origin = self.loss.targets(self.outputs), self.origin
        for name, target in targets.items():
            if origin is not None and origin["classes"] and target.layer.name == origin["last"]:
                targets[name] = target._replace(classes=np.array(origin["classes"]))
        return targets

    def adapt(self, data: Dataset) -> Dataset:
        """`data` in the net's shapes. The first ones choose the encoding, which later ones keep."""
        data = lengths.follow(self, data, self.targets, training=True)
        sources, targets, self._tokens = self.sources, self.targets, lengths.summary(data)
        data = matching.conform(data, sources, targets)
        if data.ids:  # As a change, the check also reaches what a stream has yet to read.
            check = partial(self._with_ids_checked, data.ids)
            splits: Any = {name: split.changed(check) for name, split in data.splits.items()}
            data = replace(data, **splits)
        self.encoding = self.normalization.preprocessing_for(
            data, sources, targets, self.whole(), self.encoding
        )
        self.note_heads()
        return data

    def _with_ids_checked(
        self, ids: Iterable[str], inputs: Columns, targets: Columns
    ) -> tuple[Columns, Columns]:
        for name in ids:
            for _, block in in_blocks(inputs[name]):
                self.check_ids(name, block)
        return inputs, targets

    def mark_pretrained(self, loaded: set[Layer]) -> None:
        """These layers' weights were trained elsewhere, for inputs as they come."""
        self.encoding = self.normalization.after_loading(
            self.encoding, loaded, self.sources, self.targets, self.whole()
        )
        self.steps, self._trained = max(self.steps, PRETRAINED_STEPS), [*self._trained, *loaded]
        self.is_pretrained = True

    def complete(self) -> list[Layer]:
        """The layers, with all their weights. They must still fit the encoding."""
        layers = self.whole()
        self._check_outputs()
        if not all(weights.state(layers).values()):
            self.allocate(1)
        return layers

    def note_heads(self) -> None:
        known = {} if self.encoding is None else self.encoding.targets
        self._trained = self.layers
        self._heads = {layer: name for name, layer in self.outputs.items() if name in known}

    def _check_outputs(self) -> None:
        if self.encoding is not None:
            matching.check_outputs(self.encoding, self.targets)

    # Predicting

    def predict(
        self,
        inputs: Any,
        *,
        layer: Layer | str | list[Layer | str] | None = None,
        batch_size: int | None = None,
        backend: str | Device | None = None,
        fuse: bool = True,
        check_scale: bool = True,
    ) -> Any:
        """Probabilities, or outputs in the targets' units. Named outputs give a dict.

        With a `layer`, it gives that one's plain output; with a list of them, a dict by labels.
        """
        outputs, encoding = self.outputs, self.encoding
        if layer is not None:
            found = self.find(*layer if isinstance(layer, list | tuple) else [layer])
            is_one = len(found) == 1 and not isinstance(layer, list | tuple)
            outputs = {OUTPUT: found[0]} if is_one else {x.label: x for x in found}
        results = self.plain_outputs(inputs, outputs, batch_size, backend, fuse, check_scale)
        for name, plain in results.items() if layer is None else ():
            link = self.loss.links.get(name, Link())
            if encoding is not None and (transform := encoding.targets.get(name)) is not None:
                values = self.loss.of(name, encoding).predictions(plain, transform)
            else:
                values = link.predictions(plain)
            results[name] = values[:, 0] if link.drops_axis(values.shape[1:]) else values
        return results[OUTPUT] if results.keys() == {OUTPUT} else results

    def plain_outputs(
        self,
        inputs: Any,
        outputs: Mapping[str, Layer],
        batch_size: int | None,
        backend: str | Device | None,
        fuse: bool,
        check_scale: bool,
    ) -> Values:
        """As the layers make them, and as the losses take them."""
        self._check_outputs()
        most = self.rows_that_fit(128) if batch_size is None else batch_size
        most = validation.integer("batch_size", most)
        device = open_device(backend or self.layers[0].device)
        parts: list[Values] = []
        for given in user_data.batches(inputs, self.sources, self.encoding, check_scale):
            columns, rows = lengths.follow_inputs(self, given, most)
            count = len(next(iter(columns.values())))
            self.bind([*outputs.values()], range(min(count or 1, rows), most + 1), device, fuse)
            made = self.forward(self._minibatches(columns, count), outputs)
            parts += lengths.trimmed(self, given, outputs, made)
        if not parts:
            return {x: np.empty((0, *y.output.shape[1:]), self.dtype) for x, y in outputs.items()}
        return {name: np.concatenate([part[name] for part in parts]) for name in outputs}

    def _minibatches(self, columns: Columns, count: int) -> Iterator[Values]:
        """The samples are read and normalized only as they are needed."""
        rows = self.layers[0].output.shape[0]
        transforms: dict[str, Normalizer] = {
            name: Ids() for name, x in self.inputs.items() if x.integers
        }
        transforms |= {} if self.encoding is None else self.encoding.inputs
        for start in range(0, count, rows):
            batch = {name: np.asarray(x[start : start + rows]) for name, x in columns.items()}
            yield batch | {name: x.apply(batch[name], self.dtype) for name, x in transforms.items()}
