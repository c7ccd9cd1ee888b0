"""Builder: makes a net's layers by a checkpoint's names, and notes which tensor each one holds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import units
from jarilo.devices import Shape
from jarilo.interop.huggingface.config import Config
from jarilo.interop.huggingface.lora import Lora
from jarilo.model.model import Model
from jarilo.units import Layer


@dataclass(frozen=True)
class Family:
    """Modules' names are without the `prefix`, which a model with a head puts before its body's."""

    stem: str  # of transformers' classes
    prefix: str
    body: Callable[["Builder", Config], Layer]
    classifier: Callable[["Builder", Config, Layer, int], Layer]
    classifier_modules: tuple[str, ...]
    scores: str  # the classifier's last module
    language: str  # "masked" or "causal"
    language_head: Callable[["Builder", Config, Layer], Layer]
    language_class: str
    lora_targets: tuple[str, ...]
    heads: tuple[str, ...]  # the modules that have no prefix
    # The name under which a tied head's bias is stored, by the name that it has without tying.
    tied_names: Mapping[str, str] = field(default_factory=dict)
    has_conv1d: bool = False  # whether its body's matrices are (inputs, outputs)

    def architecture(self, head: str) -> str:
        endings = {"none": "Model", "classifier": "ForSequenceClassification"}
        return self.stem + endings.get(head, self.language_class)


@dataclass
class Tensor:
    """One attribute of a layer, or of several whose outputs the checkpoint joins."""

    layers: Sequence[Layer]
    attribute: str
    copies: tuple[str, ...] = ()  # the other names that it may be stored under

    @property
    def is_transposed(self) -> bool:
        return self.attribute == "weights" and getattr(self.layers[0], "weights_transposed", False)

    @property
    def shape(self) -> Shape:
        shape = list(self.layers[0].parameter_shapes()[self.attribute])
        shape[self.is_transposed] *= len(self.layers)
        return tuple(shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32)

    def numpy(self) -> NDArray[Any]:
        parts = [getattr(layer, self.attribute).numpy() for layer in self.layers]
        return np.concatenate(parts, int(self.is_transposed), dtype=self.dtype)

    def blocks(self) -> Iterator[NDArray[Any]]:
        if len(self.layers) > 1:
            return iter([self.numpy()])
        return (x.astype(self.dtype) for x in getattr(self.layers[0], self.attribute).blocks())

    def put(self, values: NDArray[Any]) -> None:
        parts = np.split(values, len(self.layers), int(self.is_transposed))
        for layer, part in zip(self.layers, parts, strict=True):
            getattr(layer, self.attribute).assign(part)


class Builder:
    """The layers have shapes, but no weights yet. `head` is "none", "classifier" or a language's.

    `tensors` are by their names in the checkpoint. `hidden` is the body's last layer.
    """

    def __init__(self, model: Model, family: Family, head: str, lora: Lora | None) -> None:
        self.model, self.family, self.head, self.lora = model, family, head, lora
        self.workflow = model.workflow
        self.tensors: dict[str, Tensor] = {}
        self.most_tokens = 0  # in a sequence
        self._dense: list[str] = []
        self._is_in_body = True

    def build(self, config: Config, outputs: int, masks: Mapping[str, Any]) -> None:
        """`outputs` are a classifier's, and `masks` the ids that a masked head needs."""
        self._masks = masks
        self.hidden = self.family.body(self, config)
        self._is_in_body, self.body_names = False, set(self.tensors)
        if self.head == "classifier":
            self.family.classifier(self, config, self.hidden, outputs)
        elif self.head != "none":
            self.family.language_head(self, config, self.hidden)
        if self.lora is not None:
            self.lora.check_found(self._dense)
            trained = {x for k, t in self.tensors.items() if self.in_adapter(k) for x in t.layers}
            for layer in self.model.layers:
                layer.frozen = bool(layer.parameter_names()) and layer not in trained

    def full_name(self, name: str) -> str:
        """As transformers has it for this head."""
        is_bare = self.head == "none" or name.partition(".")[0] in self.family.heads
        return name if is_bare else f"{self.family.prefix}.{name}"

    def in_classifier(self, name: str) -> bool:
        modules = self.family.classifier_modules
        return self.head == "classifier" and name.partition(".")[0] in modules

    def in_adapter(self, name: str) -> bool:
        """A classifier is trained whole, beside LoRA's matrices."""
        return ".lora_" in name or self.in_classifier(name)

    # Layers

    def words(self, name: str, count: int, width: int, most_tokens: int) -> Layer:
        layer = units.TokenEmbedding(self.workflow, n_ids=count, outputs=width, name=name)
        self._words, self.most_tokens = layer(self.model.input), most_tokens
        self.tensors[f"{name}.weight"] = Tensor([layer], "weights")
        return layer

    def positions(self, name: str, x: Layer, types: str | None = None, **settings: int) -> Layer:
        """`types` names the table of token types."""
        layer = units.Positions(self.workflow, name=name, **settings)(x)
        self.tensors[f"{name}.weight"] = Tensor([layer], "weights")
        if types is not None:
            self.tensors[f"{types}.weight"] = Tensor([layer], "types")
        return layer

    def norm(
        self, name: str, x: Layer, epsilon: float, kind: type[Layer] = units.LayerNorm
    ) -> Layer:
        layer = kind(self.workflow, epsilon=epsilon, name=name)(x)
        self._note(name, [layer])
        return layer

    def dropout(self, x: Layer, ratio: float) -> Layer:
        return units.Dropout(self.workflow, ratio=ratio)(x) if ratio else x

    def residual(self, x: Layer, branch: Layer, dropout: float = 0.0) -> Layer:
        return units.Add(self.workflow)(x, self.dropout(branch, dropout))

    def attention(self, parts: Sequence[Layer], **settings: Any) -> Layer:
        return units.Attention(self.workflow, **settings)(*parts)

    def token(self, x: Layer, which: str) -> Layer:
        return units.TokenPooling(self.workflow, kind=which)(x)

    def dense(self, name: str, x: Layer, outputs: int, **settings: Any) -> Layer:
        return self.joined(name, x, outputs, 1, **settings)[0]

    def joined(
        self,
        name: str,
        x: Layer,
        outputs: int,
        count: int,
        *,
        activation: str = "linear",
        bias: bool = True,
    ) -> list[Layer]:
        """One dense module, as `count` layers of so many `outputs` each."""
        lora = None if self.in_classifier(name) else self.lora
        if lora is not None:
            self._dense.append(self.full_name(name))
            lora = lora if lora.targets_of(self.full_name(name)) else None
        layers = self._all2all(
            *(name, x, outputs, count),
            activation="linear" if lora else activation,
            include_bias=bias,
            weights_transposed=self.family.has_conv1d and self._is_in_body,
        )
        if lora is None:
            return layers
        dropped = self.dropout(x, lora.dropout)
        (thin,) = self._all2all(f"{name}.lora_A", dropped, lora.rank, 1, include_bias=False)
        if lora.scale != 1:  # Here it has the fewest values to scale.
            thin = units.Activation(self.workflow, activation="linear", factor=lora.scale)(thin)
        zeros = {"include_bias": False, "weights_filling": "constant", "weights_stddev": 0}
        changes = self._all2all(f"{name}.lora_B", thin, outputs, count, **zeros)
        pairs = zip(layers, changes, strict=True)
        return [units.Add(self.workflow, activation=activation)(*pair) for pair in pairs]

    def vocabulary(self, name: str, x: Layer, *, tied: bool, bias: bool) -> Layer:
        settings = {"task": self.head, "tied": tied, "include_bias": bias, **self._masks}
        layer = units.Vocabulary(self.workflow, name=name, **settings)(x)
        self._note(name, [layer])
        if tied:
            del self.tensors[f"{name}.weight"]
            self.tensors[f"{self._words.name}.weight"].copies = (f"{name}.weight",)
        if (other := self.family.tied_names.get(own := f"{name}.bias")) is not None:
            first, second = (other, own) if tied else (own, other)
            self.tensors[first] = Tensor(self.tensors.pop(own).layers, "bias", (second,))
        return layer

    def _all2all(
        self, name: str, x: Layer, outputs: int, count: int, **settings: Any
    ) -> list[Layer]:
        names = [name] if count == 1 else [f"{name}.{index}" for index in range(count)]
        made = [units.All2All(self.workflow, outputs=outputs, name=k, **settings)(x) for k in names]
        self._note(name, made)
        return made

    def _note(self, module: str, layers: Sequence[Layer]) -> None:
        for attribute in layers[0].parameter_names():
            ending = "bias" if attribute in ("bias", "shift") else "weight"
            self.tensors[f"{module}.{ending}"] = Tensor(layers, attribute)
