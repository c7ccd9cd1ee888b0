"""from_pretrained: a workflow that begins as a Hugging Face checkpoint."""

from collections.abc import Sequence
from typing import Any

from jarilo.interop import huggingface
from jarilo.model.loss import Loss
from jarilo.storage import PathLike
from jarilo.workflows.settings import Settings
from jarilo.workflows.standard import StandardWorkflow

_OF_THE_LOSS = ("loss", "label_smoothing", "ignore_label")
_OF_THE_WORKFLOW = ("data", "name")


def from_pretrained(
    name_or_folder: PathLike,
    *,
    head: int | str | None = None,
    lora: int = 0,
    lora_alpha: float | None = None,
    lora_dropout: float = 0.0,
    lora_targets: Sequence[str] | str | None = None,
    **defaults: Any,
) -> StandardWorkflow:
    """A BERT, DistilBERT, RoBERTa, GPT-2 or Llama model, or a PEFT adapter for one.

    It takes texts, or ids with -1 for padding. Until it is fitted, `predict` gives logits, or
    without a head the last hidden state. `head` is the checkpoint's own, unless it is a number of
    classes, "causal", "masked" or "none".

    `lora` is a rank. It freezes all but a classifier and two thin matrices beside each of the
    `lora_targets`, which by default are PEFT's. Their product is scaled by `lora_alpha` / `lora`,
    by default 1. The other keywords are those of a StandardWorkflow.
    """
    adapter = huggingface.Lora.asked(lora, lora_alpha, lora_dropout, lora_targets)
    of_loss = {name: defaults.pop(name) for name in _OF_THE_LOSS if name in defaults}
    # A misspelt keyword is refused before the download.
    Settings().override({name: x for name, x in defaults.items() if name not in _OF_THE_WORKFLOW})
    loss = Loss(**of_loss) if of_loss else None
    return StandardWorkflow(
        model=huggingface.read_model(name_or_folder, head, adapter, loss), **defaults
    )
