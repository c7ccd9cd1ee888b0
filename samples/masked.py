"""Pre-trains a small BERT from nothing on a text file, with the recipe of the LANS paper."""

from pathlib import Path
from typing import Any

from jarilo import JariloError, StandardWorkflow
from jarilo import validation as checked
from jarilo.data import Tokenizer, read_corpus
from jarilo.data.corpus import read_text
from jarilo.data.tokenizer import FILES
from jarilo.interop.huggingface.hub import Folder
from jarilo.units import Add, All2All, Attention, Layer, LayerNorm, TokenEmbedding, Vocabulary
from jarilo.units.rates import Schedule, WarmupConstantDecay

SPECIAL = {role: f"[{role.upper()}]" for role in ("pad", "cls", "sep", "mask")}
RATES = {"lans": 0.02, "lamb": 0.02, "adamw": 0.004}


def bert(tokenizer: Tokenizer, width: int, depth: int, heads: int, **fit: Any) -> StandardWorkflow:
    """Unlike the first BERT, it has rotary positions, and each norm comes before its branch."""
    wf = StandardWorkflow(input_shape=16, input_dtype="int32", tokenizer=tokenizer, **fit)

    def dense(x: Layer, outputs: int = width, activation: str = "linear") -> Layer:
        return All2All(wf, outputs=outputs, activation=activation)(x)

    x = TokenEmbedding(wf, n_ids=tokenizer.size, outputs=width, weights_stddev=0.1)(wf.input)
    for _ in range(depth):
        y = LayerNorm(wf)(x)
        y = Attention(wf, heads=heads, rotary=1000)(dense(y), dense(y), dense(y))
        x = Add(wf)(x, dense(y))
        x = Add(wf)(x, dense(dense(LayerNorm(wf)(x), 4 * width, "gelu")))
    masks = {"mask_id": tokenizer.special_id("mask"), "special_ids": tokenizer.special_ids}
    Vocabulary(wf, task="masked", include_bias=True, **masks)(LayerNorm(wf)(x))
    return wf


def papers_schedule(steps: int) -> Schedule:
    return WarmupConstantDecay(steps, warmup=0.4265, constant=0.2735)


def learnt_tokenizer(text: str, size: int) -> Tokenizer:
    """Byte pairs, from about a million of the characters. Each worker learns the same ones."""
    try:
        from tokenizers import ByteLevelBPETokenizer, processors
    except ImportError as error:
        raise JariloError("masked needs the package tokenizers: pip install '.[text]'") from error
    size = checked.integer("vocabulary", size, least=256 + len(SPECIAL))
    pieces = (text[at : at + 1000] for at in range(0, len(text), max(len(text) // 1000, 1000)))
    pairs = ByteLevelBPETokenizer()
    pairs.train_from_iterator(pieces, size, show_progress=False, special_tokens=[*SPECIAL.values()])
    ends = ((SPECIAL[role], pairs.token_to_id(SPECIAL[role])) for role in ("sep", "cls"))
    pairs.post_processor = processors.BertProcessing(*ends)
    return Tokenizer(pairs.to_str(), {f"{role}_token": token for role, token in SPECIAL.items()})


def named_tokenizer(name: str) -> Tokenizer:
    tokenizer = Tokenizer.from_folder(name if Path(name).is_dir() else Folder(name, FILES).path)
    if tokenizer.special_id("mask") is None:
        raise JariloError(f"the tokenizer of {name} has no mask token: take one of a BERT")
    return tokenizer


def workflow(
    data: str | None = None,
    tokenizer: str | None = None,
    vocabulary: int = 4096,
    context: int = 64,
    width: int = 128,
    depth: int = 4,
    heads: int = 4,
    validation: float = 0.0,
    test: float = 0.05,
) -> StandardWorkflow:
    """`tokenizer` is a hub name or a folder. Without one, it learns a `vocabulary` of its own."""
    if data is None:
        raise JariloError("masked needs --data, a text file")
    if tokenizer is None:
        reader = learnt_tokenizer(read_text(data), vocabulary)
    else:
        reader = named_tokenizer(str(tokenizer))
    corpus = read_corpus(data, reader, context=context, validation=validation, test=test)
    reader.max_length = context
    return bert(
        *(reader, width, checked.integer("depth", depth), heads),
        data=corpus,
        steps=500,
        batch_size=256,
        accumulate=4,
        lr=RATES,
        weights_decay=0.01,
        schedule=papers_schedule,
        validate_every=100,
    )
