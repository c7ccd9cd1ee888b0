"""The families that we know, and the net that a model's `origin` describes."""

from collections.abc import Mapping
from typing import Any

from jarilo.errors import JariloValueError
from jarilo.interop.huggingface import decoders, encoders, hub
from jarilo.interop.huggingface.builder import Builder, Family
from jarilo.interop.huggingface.config import Config
from jarilo.interop.huggingface.lora import Lora
from jarilo.model.loss import Loss
from jarilo.model.model import Model

# By config.json's model_type.
FAMILIES = {
    "bert": encoders.BERT,
    "distilbert": encoders.DISTILBERT,
    "roberta": encoders.ROBERTA,
    "gpt2": decoders.GPT2,
    "llama": decoders.LLAMA,
}

_LACKING = (
    *("add_cross_attention", "auto_map", "is_encoder_decoder", "pruned_heads"),
    *("quantization_config", "sliding_window"),
)
# Notes, and settings of other heads, of generation, or of how transformers does the same sums.
_HARMLESS = (
    *("_*", "*_token_id", "*_token_ids", "*_version", "*dtype", "architectures", "model_type"),
    *("chunk_size_feed_forward", "gradient_checkpointing", "output_*", "pretraining_tp"),
    *("reorder_and_upcast_attn", "return_dict", "use_cache", "initializer_range", "n_ctx"),
    *("classifier_dropout", "qa_dropout", "seq_classif_dropout", "summary_*", "tie_w*"),
    *("finetuning_task", "id2label", "label2id", "num_labels", "problem_type", "tokenizer_class"),
    *("do_sample", "max_length", "task_specific_params", "is_llama_config", "transformers.js*"),
)


def family_of(config: Config) -> Family:
    config.get("model_type")
    return FAMILIES[config.only("model_type", *FAMILIES)]


def head_of(family: Family, architecture: object) -> str:
    """For one of transformers' classes."""
    heads = {family.architecture(x): x for x in ("none", "classifier", family.language)}
    heads |= {"BertForPreTraining": "masked"} if family is encoders.BERT else {}
    if not isinstance(architecture, str) or architecture not in heads:
        raise JariloValueError(
            f"it is a {architecture}, whose head Jarilo lacks: choose another with head=, a "
            f'number of classes, "{family.language}" or "none"'
        )
    return heads[architecture]


def build(origin: Mapping[str, Any], length: int, loss: Loss) -> tuple[Builder, list[str]]:
    """The layers, with no weights; and the settings that the family does not know."""
    config = Config(hub.CONFIG, origin["config"])
    family = family_of(config)
    config.refuse(*_LACKING)
    config.only("position_embedding_type", "absolute")
    config.only("is_causal", family.language == "causal")
    model = Model(length, input_dtype="int32", normalization="none", loss=loss)
    net = Builder(model, family, origin["head"], origin["lora"] and Lora(**origin["lora"]))
    net.build(config, origin["outputs"], origin["masks"])
    return net, config.unread(*_HARMLESS)
