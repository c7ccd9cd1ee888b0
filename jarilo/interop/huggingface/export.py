"""Writing a pretrained model as a folder that transformers loads, or an adapter that PEFT does."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import storage
from jarilo.errors import JariloError, JariloValueError
from jarilo.interop.huggingface import families, hub, loading, lora, tensors
from jarilo.interop.huggingface.builder import Builder, Tensor
from jarilo.model import saving
from jarilo.model.model import Model

_OUTDATED = ("_name_or_path", "_num_labels", "num_labels", "torch_dtype")


def write(model: Model, folder: Path, *, adapter: bool) -> None:
    """In float32. LoRA is merged into the weights, unless only the `adapter` is written."""
    if (origin := model.origin) is None:
        raise JariloValueError(
            "only a model that began with from_pretrained has a form in transformers"
        )
    net, changes = _named(model), _classifier_settings(model)
    files = {} if model.tokenizer is None else model.tokenizer.files()
    if adapter:
        weights, arrays = hub.ADAPTER_WEIGHTS, _adapter_tensors(net, origin)
        files[hub.ADAPTER_CONFIG] = _as_json(_adapter_config(net, origin))
    else:
        weights, arrays = hub.WEIGHTS, _merged_tensors(net)
        config = {key: x for key, x in origin["config"].items() if key not in _OUTDATED}
        own = {"architectures": [net.family.architecture(net.head)], "dtype": "float32"}
        files |= {**origin["files"], hub.CONFIG: _as_json(config | own | changes)}
        if net.head == "causal" and origin["generation"]:
            files[hub.GENERATION] = _as_json(origin["generation"])
    _check_free(folder, weights)
    metadata = {"format": "pt", loading.MARK: json.dumps(changes)}
    storage.write_tensors(folder / weights, arrays, metadata)
    for name in loading.FILES:
        if name not in files:
            with storage.writing(folder / name):
                (folder / name).unlink(missing_ok=True)  # An earlier export's would be read too.
    for name in (*loading.FILES, hub.CONFIG, hub.ADAPTER_CONFIG):
        if name in files:
            storage.write_atomically(folder / name, files[name].encode())


def _named(model: Model) -> Builder:
    """A fresh net for the model's origin tells the names of its tensors, if it is still alike."""
    assert model.origin is not None
    layers = model.complete()
    net, _ = families.build(model.origin, model.input.shape[0], model.loss)
    try:
        saving.check_same(layers, saving.describe(net.model.whole()))
    except JariloValueError as error:
        difference = str(error).replace("the saved one", "the checkpoint's")
        raise JariloValueError(
            f"the net has changed since from_pretrained, so transformers has no class for it: "
            f"{difference}"
        ) from error
    ours = dict(zip(net.model.layers, layers, strict=True))
    for name, tensor in net.tensors.items():
        net.tensors[name] = replace(tensor, layers=[ours[layer] for layer in tensor.layers])
    return net


def _classifier_settings(model: Model) -> dict[str, Any]:
    """For config.json."""
    assert model.origin is not None
    if model.origin["head"] != "classifier":
        return {}
    count, encoding = model.origin["outputs"], model.encoding
    names = [f"LABEL_{index}" for index in range(count)]
    classes = np.asarray([] if model.classes is None else model.classes).tolist()
    if len(classes) == count and classes != list(range(count)):
        names = list(map(str, classes))
    elif model.origin["classes"]:
        names = model.origin["classes"]
    elif count == 1 and len(classes) == 2:  # Its one output speaks for the second class.
        names = [str(classes[1])]
    settings: dict[str, Any] = {
        "id2label": dict(enumerate(names)),
        "label2id": {name: index for index, name in enumerate(names)},
    }
    if encoding is not None and encoding.targets:
        link = model.loss.of(next(iter(encoding.targets)), encoding).link
        kinds = {"softmax": "single_label_classification", "sigmoid": "multi_label_classification"}
        settings["problem_type"] = kinds.get(link or "", "regression")
    return settings


class _Merged:
    """A matrix with LoRA's change in it."""

    def __init__(self, base: Tensor, a: Tensor, b: Tensor, scale: float) -> None:
        self.shape, self.dtype = base.shape, base.dtype
        self._base, self._a, self._b, self._scale = base, a, b, scale

    def blocks(self) -> Iterator[NDArray[Any]]:
        change = self._scale * (self._b.numpy().astype(np.float64) @ self._a.numpy())
        change = change.T if self._base.is_transposed else change
        yield (self._base.numpy() + change).astype(self.dtype)


def _merged_tensors(net: Builder) -> storage.Tensors:
    arrays: dict[str, Tensor | _Merged] = {}
    for name, tensor in net.tensors.items():
        if ".lora_" in name:
            continue
        a, b = (net.tensors.get(f"{name.removesuffix('.weight')}.lora_{x}.weight") for x in "AB")
        merged = _Merged(tensor, a, b, net.lora.scale) if net.lora and a and b else tensor
        # Without tying, transformers still looks for the bias under both of its names.
        for each in (name, *(tensor.copies if name in net.family.tied_names else ())):
            arrays[net.full_name(each)] = merged
    return arrays


def _adapter_tensors(net: Builder, origin: Mapping[str, Any]) -> storage.Tensors:
    if net.lora is None:
        raise JariloValueError("the model has no LoRA, and so no adapter: export it whole")
    if loading.base_checksum(net) != origin["checksum"]:
        raise JariloValueError(
            f"weights outside the adapter are no longer those of {origin['name']}, so an adapter "
            "would predict otherwise: export the model whole"
        )
    own = (name for name in net.tensors if net.in_adapter(name))
    return {lora.PREFIX + net.full_name(name): net.tensors[name] for name in own}


def _adapter_config(net: Builder, origin: Mapping[str, Any]) -> dict[str, Any]:
    assert net.lora is not None
    family, task = net.family, lora.TASKS.get(net.head)
    mapping = {"base_model_class": family.architecture(net.head), "parent_library": "transformers"}
    return {
        **net.lora.for_peft(),
        "base_model_name_or_path": origin["name"],
        "task_type": task,
        "auto_mapping": None if task else mapping,
        "modules_to_save": family.classifier_modules if net.head == "classifier" else None,
        "fan_in_fan_out": family.has_conv1d,
        "inference_mode": True,
    }


def _check_free(folder: Path, weights: str) -> None:
    """A run's folder, or the checkpoint itself, has files of the names that we write."""
    with storage.writing(folder):
        if not folder.exists() or all(x.name.startswith(".") for x in folder.iterdir()):
            return
    if not (folder / weights).is_file() or loading.MARK not in tensors.metadata(folder / weights):
        raise JariloError(
            f"{folder} holds other files than an earlier export of this kind: name a new folder"
        )


def _as_json(values: Mapping[str, Any]) -> str:
    return json.dumps(values, indent=2, ensure_ascii=False) + "\n"
