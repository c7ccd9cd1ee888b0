"""BERT, RoBERTa and DistilBERT: the same blocks, under other names and with other heads."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from jarilo.interop.huggingface.builder import Builder, Family
from jarilo.interop.huggingface.config import Config
from jarilo.units import Layer


class _Names(NamedTuple):
    """Of the settings in config.json, and then of a block's modules."""

    width: str = "hidden_size"
    inner: str = "intermediate_size"
    heads: str = "num_attention_heads"
    blocks: str = "num_hidden_layers"
    activation: str = "hidden_act"
    dropout: str = "hidden_dropout_prob"
    attention_dropout: str = "attention_probs_dropout_prob"
    block: str = "encoder.layer"
    attention: tuple[str, ...] = (
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
    )
    mixer: str = "attention.output.dense"
    mlp: tuple[str, str] = "intermediate.dense", "output.dense"
    norms: tuple[str, str] = "attention.output.LayerNorm", "output.LayerNorm"


_BERT = _Names()
_DISTILBERT = _Names(
    *("dim", "hidden_dim", "n_heads", "n_layers", "activation", "dropout", "attention_dropout"),
    block="transformer.layer",
    attention=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    mixer="attention.out_lin",
    mlp=("ffn.lin1", "ffn.lin2"),
    norms=("sa_layer_norm", "output_layer_norm"),
)


def _epsilon(config: Config, names: _Names) -> float:
    return 1e-12 if names is _DISTILBERT else config.positive("layer_norm_eps", 1e-12)


def _body(net: Builder, config: Config, names: _Names = _BERT, offset: int = 0) -> Layer:
    config.refuse("is_decoder", "sinusoidal_pos_embds")
    width, epsilon = config.integer(names.width), _epsilon(config, names)
    dropout, is_bert = config.ratio(names.dropout, 0.1), names is _BERT
    positions = config.integer("max_position_embeddings", 512, least=offset + 1)
    x = net.words(
        "embeddings.word_embeddings", config.integer("vocab_size"), width, positions - offset
    )
    x = net.positions(
        *("embeddings.position_embeddings", x),
        "embeddings.token_type_embeddings" if is_bert else None,
        n_positions=positions,
        offset=offset,
        n_types=config.integer("type_vocab_size", 2) if is_bert else 0,
    )
    x = net.dropout(net.norm("embeddings.LayerNorm", x, epsilon), dropout)
    inner, activation = config.integer(names.inner), config.activation(names.activation, "gelu")
    for index in config.blocks(names.blocks):
        block = f"{names.block}.{index}."
        y = net.attention(
            [net.dense(block + name, x, width) for name in names.attention],
            heads=config.integer(names.heads),
            dropout=config.ratio(names.attention_dropout, 0.1),
        )
        x = net.residual(x, net.dense(block + names.mixer, y, width), dropout if is_bert else 0)
        x = net.norm(block + names.norms[0], x, epsilon)
        y = net.dense(block + names.mlp[0], x, inner, activation=activation)
        x = net.residual(x, net.dense(block + names.mlp[1], y, width), dropout)
        x = net.norm(block + names.norms[1], x, epsilon)
    return x


def _roberta_body(net: Builder, config: Config) -> Layer:
    return _body(net, config, offset=config.integer("pad_token_id", 1, least=0) + 1)


def _masked(
    modules: tuple[str, ...],
    names: _Names,
    activation: str | None,
    net: Builder,
    config: Config,
    x: Layer,
) -> Layer:
    """Without an `activation`, it has that of the blocks."""
    activation = activation or config.activation(names.activation, "gelu")
    x = net.dense(modules[0], x, config.integer(names.width), activation=activation)
    x = net.norm(modules[1], x, _epsilon(config, names))
    return net.vocabulary(modules[2], x, tied=config.switch("tie_word_embeddings", True), bias=True)


def _classifier_dropout(config: Config) -> float:
    return config.ratio("classifier_dropout", config.ratio(_BERT.dropout, 0.1))


def _bert_classifier(net: Builder, config: Config, x: Layer, outputs: int) -> Layer:
    x = net.token(x, "first")
    x = net.dense("pooler.dense", x, config.integer(_BERT.width), activation="tanh")
    return net.dense("classifier", net.dropout(x, _classifier_dropout(config)), outputs)


def _roberta_classifier(net: Builder, config: Config, x: Layer, outputs: int) -> Layer:
    x = net.dropout(net.token(x, "first"), dropout := _classifier_dropout(config))
    x = net.dense("classifier.dense", x, config.integer(_BERT.width), activation="tanh")
    return net.dense("classifier.out_proj", net.dropout(x, dropout), outputs)


def _distilbert_classifier(net: Builder, config: Config, x: Layer, outputs: int) -> Layer:
    x = net.token(x, "first")
    x = net.dense("pre_classifier", x, config.integer(_DISTILBERT.width), activation="relu")
    return net.dense(
        "classifier", net.dropout(x, config.ratio("seq_classif_dropout", 0.2)), outputs
    )


_PREDICTIONS = tuple(
    f"cls.predictions.{x}" for x in ("transform.dense", "transform.LayerNorm", "decoder")
)

BERT = Family(
    stem="Bert",
    prefix="bert",
    body=_body,
    classifier=_bert_classifier,
    classifier_modules=("pooler", "classifier"),
    scores="classifier",
    language="masked",
    language_head=partial(_masked, _PREDICTIONS, _BERT, None),
    language_class="ForMaskedLM",
    lora_targets=("query", "value"),
    heads=("classifier", "cls", "qa_outputs"),
    tied_names={"cls.predictions.decoder.bias": "cls.predictions.bias"},
)
ROBERTA = replace(
    BERT,
    stem="Roberta",
    prefix="roberta",
    body=_roberta_body,
    classifier=_roberta_classifier,
    classifier_modules=("classifier",),
    scores="classifier.out_proj",
    language_head=partial(
        _masked, ("lm_head.dense", "lm_head.layer_norm", "lm_head.decoder"), _BERT, "gelu"
    ),
    heads=("classifier", "lm_head", "qa_outputs"),
    tied_names={"lm_head.decoder.bias": "lm_head.bias"},
)
_VOCAB = "vocab_transform", "vocab_layer_norm", "vocab_projector"
DISTILBERT = replace(
    BERT,
    stem="DistilBert",
    prefix="distilbert",
    body=partial(_body, names=_DISTILBERT),
    classifier=_distilbert_classifier,
    classifier_modules=("pre_classifier", "classifier"),
    language_head=partial(_masked, _VOCAB, _DISTILBERT, None),
    lora_targets=("q_lin", "v_lin"),
    heads=("pre_classifier", "classifier", "qa_outputs", *_VOCAB),
    tied_names={},
)
