"""Reading a checkpoint, or an adapter and the checkpoint that it is for, into a Model."""

import logging
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np

from jarilo import validation
from jarilo.data import tokenizer
from jarilo.data.names import listed
from jarilo.devices import open_device
from jarilo.errors import JariloError, JariloValueError
from jarilo.interop.huggingface import families, hub, lora, sentences, tensors
from jarilo.interop.huggingface.builder import Builder, Family
from jarilo.interop.huggingface.config import Config
from jarilo.interop.huggingface.lora import Lora
from jarilo.interop.huggingface.tensors import Stored
from jarilo.model import footprint
from jarilo.model.loss import Loss
from jarilo.model.model import Model
from jarilo.storage import PathLike

# The key in an exported file's metadata. It holds what an adapter changes in config.json.
MARK = "jarilo_export"
# Besides the configs and the weights.
FILES = (hub.GENERATION, *tokenizer.FILES, *sentences.FILES)

# Tables that follow from the config, and parts of BERT that most of its heads do not use.
_SPARE = (
    *("*.position_ids", "*.token_type_ids", "*.attn.bias", "*.attn.masked_bias", "*.inv_freq"),
    *("pooler.dense.*", "cls.seq_relationship.*"),
)
_OLD_ENDINGS = {"gamma": "weight", "beta": "bias"}

logger = logging.getLogger("jarilo")


@dataclass
class _Adapter:
    folder: hub.Folder
    base: str
    lora: Lora
    task: str | None
    architecture: str | None

    @classmethod
    def read(cls, folder: hub.Folder) -> "_Adapter":
        config = Config(hub.ADAPTER_CONFIG, folder.json(hub.ADAPTER_CONFIG))
        base = config.get("base_model_name_or_path")
        task = config.only("task_type", None, *lora.TASKS.values())
        architecture = config.part("auto_mapping").get("base_model_class", None)
        whole = config.get("modules_to_save", [])
        known = [x for family in families.FAMILIES.values() for x in family.classifier_modules]
        if not isinstance(whole, list) or any(module not in known for module in whole):
            raise config.lacking("modules_to_save", ": only a classifier is trained beside LoRA")
        return cls(folder, base, Lora.of_adapter(config), task, architecture)

    def own_architecture(self, family: Family) -> str | None:
        heads = [head for head, task in lora.TASKS.items() if task == self.task]
        return family.architecture(heads[0]) if heads else self.architecture

    def changes(self) -> dict[str, Any]:
        """To the base's config.json."""
        text = tensors.metadata(self.folder.weight_files()[0]).get(MARK, "{}")
        return hub.parsed(hub.ADAPTER_WEIGHTS, text, dict)


def read_model(
    name: PathLike,
    head: int | str | None = None,
    lora: Lora | None = None,
    loss: Loss | None = None,
) -> Model:
    """`head` is None for its own, a number of classes, "masked", "causal" or "none"."""
    folder = hub.Folder(name, FILES)
    try:
        return _read(folder, head, lora, loss)
    except JariloError as error:
        error.args = (f"cannot load {name}: {error}",)
        raise


def _read(
    folder: hub.Folder, head: int | str | None, lora: Lora | None, loss: Loss | None
) -> Model:
    adapter = _Adapter.read(folder) if folder.has(hub.ADAPTER_CONFIG) else None
    if adapter is not None:
        if lora is not None:
            raise JariloValueError("it is an adapter, which has its own LoRA: leave lora out")
        folder, lora = hub.Folder(adapter.base, FILES), adapter.lora
        if folder.has(hub.ADAPTER_CONFIG):
            raise JariloValueError(f"its base model {adapter.base} is an adapter too")
    values = folder.json(hub.CONFIG) | (adapter.changes() if adapter else {})
    family = families.family_of(config := Config(hub.CONFIG, values))
    if lora is not None and lora.targets is None:
        lora = replace(lora, targets=list(family.lora_targets))
    rename = partial(_short_name, family)
    added = tensors.stored_in(adapter.folder.weight_files(), rename) if adapter else {}
    own = adapter.own_architecture(family) if adapter else None
    origin = {
        "name": folder.name,
        "config": values,
        "generation": folder.json(hub.GENERATION) if folder.has(hub.GENERATION) else {},
        "files": {file: folder.text(file) for file in sentences.FILES if folder.has(file)},
        "lora": lora and asdict(lora),
        **_head(family, config, head, own, added),
    }
    # An adapter may bring a tokenizer of its own, as for a chat template.
    holders = [x for x in (adapter and adapter.folder, folder) if x and x.has("tokenizer.json")]
    reader = tokenizer.Tokenizer.from_folder(holders[0].path) if holders else None
    origin["masks"] = _masks(reader) if reader and origin["head"] == "masked" else {}
    if loss is None:
        is_binary = head is None and values.get("problem_type") == "multi_label_classification"
        loss = Loss("binary_cross_entropy" if is_binary else "auto")
    net, unknown = families.build(origin, 1, loss)
    if unknown:
        logger.warning(
            "%s has %s in its %s, which %s models do not read, here or in transformers.",
            *(folder.name, listed(unknown), hub.CONFIG, family.stem),
        )
    model = net.model
    if reader is not None:
        reader.max_length = min(reader.max_length or net.most_tokens, net.most_tokens)
    model.tokenizer = reader
    footprint.check(model.whole(), 1, open_device("numpy"), model.dtype, False, None)
    stored = tensors.stored_in(folder.weight_files(), rename)
    if stray := [x.name for name, x in added.items() if not _belongs_in_adapter(family, name)]:
        raise JariloValueError(f"it has tensors that are not LoRA's: {listed(stray)}")
    _fill(net, stored | added, head, has_adapter=adapter is not None)
    if lora is not None:
        origin["checksum"] = base_checksum(net)
    model.origin = origin | {"hidden": net.hidden.name, "last": model.layers[-1].name}
    return model


def base_checksum(net: Builder) -> int:
    """Of all that an adapter's file leaves out."""
    checksum = 0
    for name, tensor in net.tensors.items():
        for block in () if net.in_adapter(name) else tensor.blocks():
            checksum = zlib.crc32(block.data, checksum)
    return checksum


def _masks(reader: tokenizer.Tokenizer) -> dict[str, Any]:
    return {"mask_id": reader.special_id("mask"), "special_ids": sorted(reader.special_ids)}


def _short_name(family: Family, name: str) -> str:
    name = name.removeprefix(lora.PREFIX).removeprefix(f"{family.prefix}.")
    module, dot, ending = name.rpartition(".")
    return module + dot + _OLD_ENDINGS.get(ending, ending)


def _belongs_in_adapter(family: Family, name: str) -> bool:
    return ".lora_" in name or name.partition(".")[0] in family.classifier_modules


def _head(
    family: Family,
    config: Config,
    head: int | str | None,
    architecture: str | None,
    added: Mapping[str, Stored],
) -> dict[str, Any]:
    """Its kind, and a classifier's number of outputs and their names."""
    if isinstance(head, str):
        if head not in ("none", family.language):
            raise JariloValueError(
                f'the head of a {family.stem} model is a number of classes, "{family.language}" '
                f'or "none", not {head!r}'
            )
        return {"head": head, "outputs": 0, "classes": None}
    if head is not None:
        return {"head": "classifier", "outputs": validation.integer("head", head), "classes": None}
    named = config.get("architectures", None) or [family.architecture("none")]
    kind = families.head_of(
        family, architecture or (named[0] if isinstance(named, list) else named)
    )
    if kind != "classifier":
        return {"head": kind, "outputs": 0, "classes": None}
    labels = config.part("id2label")
    count = len(config.get("id2label", {})) or config.integer("num_labels", 2)
    classes = [str(labels.get(str(index), f"LABEL_{index}")) for index in range(count)]
    scores = added.get(f"{family.scores}.weight")
    outputs = scores.shape[0] if scores and scores.shape else count
    are_names = len(set(classes)) == count == outputs > 1 and classes[0] != "LABEL_0"
    return {"head": kind, "outputs": outputs, "classes": classes if are_names else None}


def _fill(
    net: Builder, stored: Mapping[str, Stored], head: int | str | None, *, has_adapter: bool
) -> None:
    """All is checked before anything is read. Layers that get nothing are drawn at first use."""
    family, found, left = net.family, dict[str, list[Stored]](), dict(stored)
    for name, tensor in net.tensors.items():
        copies = [left.pop(each) for each in (name, *tensor.copies) if each in left]
        is_replaced = head is not None and name.rpartition(".")[0] == family.scores
        if copies and not is_replaced:
            found[name] = copies

    def may_be_new(name: str) -> bool:
        if ".lora_" in name:
            return not has_adapter
        is_trained = net.lora is None or net.in_adapter(name)
        return head is not None and name not in net.body_names and is_trained

    if missing := [net.full_name(x) for x in net.tensors if x not in found and not may_be_new(x)]:
        raise JariloValueError(f"it lacks the tensors {listed(missing)}")
    is_other_head = head is not None or has_adapter
    spare = [*_SPARE, *(f"{module}.*" for module in family.heads if is_other_head)]
    if extra := [x.name for k, x in left.items() if not any(fnmatchcase(k, y) for y in spare)]:
        raise JariloValueError(f"it has tensors that its config does not explain: {listed(extra)}")
    for name, (first, *_) in found.items():
        if first.shape != (shape := net.tensors[name].shape):
            raise JariloValueError(
                f"its {first.name} has shape {first.shape}, where its config calls for {shape}"
            )
    for name, (first, *copies) in found.items():
        net.tensors[name].put(values := first.read())
        for copy in copies if name not in family.tied_names else ():
            if not np.array_equal(values, copy.read()):
                raise JariloValueError(
                    f"its {first.name} and {copy.name} differ, though tie_word_embeddings is on"
                )
    net.model.mark_pretrained({layer for name in found for layer in net.tensors[name].layers})
