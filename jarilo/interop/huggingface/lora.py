"""LoRA (Hu and others, arXiv 2106.09685): its settings, and PEFT's file of them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jarilo import validation
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.interop.huggingface.config import Config

# What PEFT puts before a tensor's name.
PREFIX = "base_model.model."
# PEFT's tasks, by our heads. It has none for "masked".
TASKS = {"classifier": "SEQ_CLS", "causal": "CAUSAL_LM", "none": "FEATURE_EXTRACTION"}

_ALL = "all-linear"
# The others change the base model's weights too.
_FILLINGS = (True, False, "gaussian", "orthogonal", "eva")
_HARMLESS = (
    *("eva_config", "fan_in_fan_out", "inference_mode", "megatron_core", "peft_version"),
    "qalora_group_size",
)


@dataclass(frozen=True)
class Lora:
    """A target's output gains `scale` * B(A(dropout(input))), where A has `rank` outputs.

    As in PEFT, `targets` are the ends of modules' names, one regular expression, or "all-linear".
    """

    rank: int
    alpha: float
    dropout: float = 0.0
    targets: Sequence[str] | str | None = None  # None for the family's
    is_stabilized: bool = False

    @classmethod
    def asked(cls, rank: Any, alpha: Any, dropout: Any, targets: Any) -> "Lora | None":
        if not (rank := validation.integer("lora", rank, least=0)):
            if (alpha, dropout, targets) != (None, 0, None):
                raise JariloValueError("lora_alpha, lora_dropout and lora_targets need lora=RANK")
            return None
        return cls(
            rank,
            validation.number("lora_alpha", rank if alpha is None else alpha, above=0),
            validation.number("lora_dropout", dropout, least=0, below=1),
            None if targets is None else _checked_targets("lora_targets", targets),
        )

    @classmethod
    def of_adapter(cls, config: Config) -> "Lora":
        """It refuses all else that is on, so read the file's other settings first."""
        config.only("peft_type", "LORA")
        config.only("bias", "none")
        config.only("init_lora_weights", *_FILLINGS)
        config.only("layers_to_transform", [])  # Here 0 is not off.
        lora = cls(
            config.integer("r", 8),
            config.positive("lora_alpha", 8),
            config.ratio("lora_dropout", 0),
            config.checked(_checked_targets, "target_modules"),
            config.switch("use_rslora", False),
        )
        config.refuse(*config.unread(*_HARMLESS))
        return lora

    def for_peft(self) -> dict[str, Any]:
        return {
            "peft_type": "LORA",
            "r": self.rank,
            "lora_alpha": int(self.alpha) if self.alpha % 1 == 0 else self.alpha,
            "lora_dropout": self.dropout,
            "target_modules": self.targets,
            "use_rslora": self.is_stabilized,
        }

    @property
    def scale(self) -> float:
        return self.alpha / (math.sqrt(self.rank) if self.is_stabilized else self.rank)

    def targets_of(self, module: str) -> list[str]:
        """Those that name this module."""
        if isinstance(targets := self.targets, str):
            return [targets] if targets == _ALL or re.fullmatch(targets, module) else []
        return [x for x in targets or () if f".{module}".endswith(f".{x}")]

    def check_found(self, modules: Sequence[str]) -> None:
        """`modules` are all that can be adapted."""
        found = {target for module in modules for target in self.targets_of(module)}
        for target in [self.targets] if isinstance(self.targets, str) else self.targets or ():
            if target not in found:
                ends = list(dict.fromkeys(module.rpartition(".")[2] for module in modules))
                raise JariloValueError(
                    f"LoRA's target {target!r} is none of its dense modules: give a list of {ends}"
                )


def _checked_targets(name: str, targets: Any) -> list[str] | str:
    if isinstance(targets, str):
        try:
            return re.compile(targets).pattern
        except re.error as error:
            raise JariloValueError(f"{name} is no regular expression: {error}") from error
    is_list = isinstance(targets, list | tuple | set)
    if not (is_list and targets and all(isinstance(x, str) for x in targets)):
        raise JariloTypeError(f"{name} must be a list of modules' names, not {targets!r}")
    return sorted(targets)
