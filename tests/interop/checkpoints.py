"""Tiny random checkpoints with odd sizes, as the hub has them. Only `oracle` needs transformers.

That they are whole, and have nothing to spare, is checked whenever `oracle` loads one.
"""

import atexit
import json
import shutil
import string
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

ENCODERS, DECODERS = ("bert", "distilbert", "roberta"), ("gpt2", "llama")
FAMILIES = (*ENCODERS, *DECODERS)
LANGUAGE = {family: "masked" if family in ENCODERS else "causal" for family in FAMILIES}
CLASSES = ["yes", "no", "maybe"]  # not in order
SPECIAL = {"bos": "<s>", "pad": "<pad>", "eos": "</s>", "unk": "<unk>", "mask": "<mask>"}
TOKENS = [*SPECIAL.values(), *string.ascii_lowercase, *" .,:?\n"]  # one for each character
VOCABULARY, WIDTH, INNER, HEADS, BLOCKS, POSITIONS = len(TOKENS), 18, 23, 3, 2, 70
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}:{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant:{% endif %}"
)

_SIZES = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_attention_heads": HEADS}
_SIZES |= {"num_hidden_layers": BLOCKS, "max_position_embeddings": POSITIONS}
_BERT = _SIZES | {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
_CONFIGS = {
    "bert": _BERT | {"type_vocab_size": 2, "layer_norm_eps": 1e-3},
    "roberta": _BERT | {"type_vocab_size": 1, "layer_norm_eps": 1e-3},
    "distilbert": {"dim": WIDTH, "hidden_dim": INNER, "n_heads": HEADS, "n_layers": BLOCKS}
    | {"max_position_embeddings": POSITIONS}
    | dict.fromkeys(("dropout", "attention_dropout", "seq_classif_dropout"), 0.0),
    "gpt2": {"n_embd": WIDTH, "n_inner": INNER, "n_head": HEADS, "n_layer": BLOCKS}
    | {"n_positions": POSITIONS, "layer_norm_epsilon": 1e-3}
    | dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0),
    "llama": _SIZES
    | {"num_key_value_heads": 1, "head_dim": 10, "rope_theta": 50.0, "rms_norm_eps": 1e-3}
    | {"tie_word_embeddings": True},
}
_STEMS = dict(zip(FAMILIES, ("Bert", "DistilBert", "Roberta", "GPT2", "Llama"), strict=True))
_PREFIXES = {"gpt2": "transformer", "llama": "model"}
_AUTO = {None: "", "classifier": "ForSequenceClassification"}
_AUTO |= {"masked": "ForMaskedLM", "causal": "ForCausalLM"}
_ROOT = tempfile.mkdtemp(prefix="checkpoints")
atexit.register(shutil.rmtree, _ROOT, ignore_errors=True)


def checkpoint(family, head=None, **config):
    """A folder that tests share, and so leave as it is. `config` changes its config.json.

    `head` is None, "classifier", "masked" or "causal". It has no dropout unless that is asked for.
    """
    return _written(family, head, json.dumps(config))


def ragged_ids(lengths=(9, 1, 4, 7, 2), seed=0):
    """Of tokens that are not special, with -1 for padding."""
    ids = np.random.default_rng(seed).integers(
        len(SPECIAL), VOCABULARY, (len(lengths), max(lengths))
    )
    return np.where(np.arange(max(lengths)) < np.c_[list(lengths)], ids, -1)


def oracle(folder, head=..., **keywords):
    """The folder in transformers, in float32. By default it has the class that the folder names."""
    import torch
    import transformers

    if head is ...:
        name = json.loads(Path(folder, "config.json").read_text())["architectures"][0]
    else:
        name = f"AutoModel{_AUTO[head]}"
    model, found = getattr(transformers, name).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **keywords
    )
    if head is ...:
        assert not any(found.values()), found
    return model.eval()


def oracle_outputs(model, ids):
    """Logits or the last hidden state, as a tensor with zeros for the padding."""
    import torch

    mask, pad = torch.tensor(ids >= 0), model.config.pad_token_id or 0
    result = model(input_ids=torch.tensor(np.where(ids < 0, pad, ids)), attention_mask=mask.long())
    values = result.logits if "logits" in result else result.last_hidden_state
    return values * mask[..., None] if values.ndim == 3 else values


@cache
def _written(family, head, changes):
    folder = Path(tempfile.mkdtemp(prefix=f"{family}-{head}-", dir=_ROOT))
    ending = "LMHeadModel" if (family, head) == ("gpt2", "causal") else _AUTO[head] or "Model"
    config = {"model_type": family, "architectures": [_STEMS[family] + ending]}
    config |= {"vocab_size": VOCABULARY, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    config |= {"id2label": dict(enumerate(CLASSES))} if head == "classifier" else {}
    config |= _CONFIGS[family] | json.loads(changes)
    (folder / "config.json").write_text(json.dumps(config))
    body, top = _shapes(family, head, config)
    prefix = f"{_PREFIXES.get(family, family)}." if head else ""
    shapes = {prefix + name: shape for name, shape in body.items()} | top
    random = np.random.default_rng(1)
    arrays = {
        name: random.normal(len(shape) == 1 and name.endswith("weight"), 0.3, shape).astype("f4")
        for name, shape in shapes.items()
    }
    save_file(arrays, folder / "model.safetensors", {"format": "pt"})
    _write_tokenizer(folder, family)
    return folder


def _shapes(family, head, config):
    """Of the body's tensors, and of the head's."""

    def dense(name, outputs=WIDTH, inputs=WIDTH, bias=True):
        shape = (inputs, outputs) if ".c_" in name else (outputs, inputs)
        return {f"{name}.weight": shape} | ({f"{name}.bias": (outputs,)} if bias else {})

    def table(name, rows):
        return {f"{name}.weight": (rows, WIDTH)}

    def norm(name):
        return {f"{name}.{x}": (WIDTH,) for x in ("weight", "bias")[: 2 - (family == "llama")]}

    def blocks(stem, block):
        return {f"{stem}.{i}.{name}": x for i in range(BLOCKS) for name, x in block.items()}

    count = len(config.get("id2label", ()))
    positions = config.get("n_positions") or config["max_position_embeddings"]
    if family in ENCODERS:
        body = table("embeddings.word_embeddings", VOCABULARY) | norm("embeddings.LayerNorm")
        body |= table("embeddings.position_embeddings", positions)
    if family in ("bert", "roberta"):
        block = dense("intermediate.dense", INNER) | dense("output.dense", inputs=INNER)
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            block |= dense(f"attention.{name}")
        block |= norm("attention.output.LayerNorm") | norm("output.LayerNorm")
        body |= blocks("encoder.layer", block)
        body |= table("embeddings.token_type_embeddings", config["type_vocab_size"])
        if head is None or (family, head) == ("bert", "classifier"):
            body |= dense("pooler.dense")
    if family == "bert":
        classifier, decoder = dense("classifier", count), "cls.predictions.decoder"
        language = dense("cls.predictions.transform.dense") | {
            "cls.predictions.bias": (VOCABULARY,)
        }
        language |= norm("cls.predictions.transform.LayerNorm")
    elif family == "roberta":
        classifier = dense("classifier.dense") | dense("classifier.out_proj", count)
        language = dense("lm_head.dense") | norm("lm_head.layer_norm")
        language["lm_head.bias"], decoder = (VOCABULARY,), "lm_head.decoder"
    elif family == "distilbert":
        block = dense("ffn.lin1", INNER) | dense("ffn.lin2", inputs=INNER)
        for name in ("q", "k", "v", "out"):
            block |= dense(f"attention.{name}_lin")
        body |= blocks(
            "transformer.layer", block | norm("sa_layer_norm") | norm("output_layer_norm")
        )
        classifier = dense("pre_classifier") | dense("classifier", count)
        language = dense("vocab_transform") | norm("vocab_layer_norm")
        language["vocab_projector.bias"], decoder = (VOCABULARY,), "vocab_projector"
    elif family == "gpt2":
        block = dense("attn.c_attn", 3 * WIDTH) | dense("attn.c_proj") | norm("ln_1") | norm("ln_2")
        block |= dense("mlp.c_fc", INNER) | dense("mlp.c_proj", inputs=INNER)
        body = (
            table("wte", VOCABULARY) | table("wpe", positions) | blocks("h", block) | norm("ln_f")
        )
    else:
        queries, keys = (config["head_dim"] * x for x in (HEADS, config["num_key_value_heads"]))
        attention = {"q": (queries, WIDTH), "k": (keys, WIDTH), "v": (keys, WIDTH)}
        block = norm("input_layernorm") | norm("post_attention_layernorm")
        for name, shape in (attention | {"o": (WIDTH, queries)}).items():
            block |= dense(f"self_attn.{name}_proj", *shape, config.get("attention_bias"))
        for name, shape in {
            "gate": (INNER, WIDTH),
            "up": (INNER, WIDTH),
            "down": (WIDTH, INNER),
        }.items():
            block |= dense(f"mlp.{name}_proj", *shape, config.get("mlp_bias"))
        body = table("embed_tokens", VOCABULARY) | blocks("layers", block) | norm("norm")
    if family in DECODERS:
        classifier, language, decoder = dense("score", count, bias=False), {}, "lm_head"
    if not config.get("tie_word_embeddings", True):
        language |= dense(decoder, VOCABULARY, bias=family in ENCODERS)
    return body, {None: {}, "classifier": classifier}.get(head, language)


def _write_tokenizer(folder, family):
    vocabulary = {token: index for index, token in enumerate(TOKENS)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, SPECIAL["unk"]))
    tokenizer.pre_tokenizer = pre_tokenizers.FixedLength(1)
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens(list(SPECIAL.values()))
    config = {f"{role}_token": token for role, token in SPECIAL.items()}
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    if family in ENCODERS:
        ends = [(SPECIAL[role], vocabulary[SPECIAL[role]]) for role in ("bos", "eos")]
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=ends)
        config |= {"cls_token": SPECIAL["bos"], "sep_token": SPECIAL["eos"]}
    if family == "llama":
        config["chat_template"] = TEMPLATE
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
