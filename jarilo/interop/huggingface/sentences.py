"""Sentence vectors, as a checkpoint's files for sentence-transformers describe them."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.tokenizer import Tokenizer
from jarilo.errors import JariloValueError
from jarilo.interop.huggingface import hub
from jarilo.interop.huggingface.config import Config
from jarilo.model import user_data
from jarilo.model.model import Model

_MODULES, _POOLING = "modules.json", "1_Pooling/config.json"
_TRANSFORMER, _PROMPTS = "sentence_bert_config.json", "config_sentence_transformers.json"
FILES = (_MODULES, _POOLING, _TRANSFORMER, _PROMPTS)

# Each takes (tokens, width). The results of several are joined in this order.
_POOLINGS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "cls_token": lambda x: x[0],
    "max_tokens": lambda x: x.max(0),
    "mean_tokens": lambda x: x.mean(0),
    "mean_sqrt_len_tokens": lambda x: x.sum(0) / len(x) ** 0.5,
    "lasttoken": lambda x: x[-1],
}
_MOST_VALUES = 1 << 24  # of the hidden states that the host holds at a time


@dataclass(frozen=True)
class _Recipe:
    poolings: tuple[str, ...] = ("mean_tokens",)
    normalizes: bool = False
    max_length: int = 0

    @classmethod
    def of(cls, files: Mapping[str, str]) -> "_Recipe":
        if _MODULES not in files:
            return cls()
        pooling, transformer, prompts = (
            Config(name, hub.parsed(name, files.get(name, "{}"), dict))
            for name in (_POOLING, _TRANSFORMER, _PROMPTS)
        )
        modules = hub.parsed(_MODULES, files[_MODULES], list)
        kinds = [str(x.get("type")).rpartition(".")[2] for x in modules if isinstance(x, dict)]
        if kinds[:2] != ["Transformer", "Pooling"] or kinds[2:] not in ([], ["Normalize"]):
            raise JariloValueError(
                f"its {_MODULES} has {kinds}, and Jarilo only Transformer, Pooling and Normalize"
            )
        poolings = [x for x in _POOLINGS if pooling.switch(f"pooling_mode_{x}", False)]
        pooling.refuse(*pooling.unread("*embedding_dimension", "include_prompt"))
        transformer.refuse("do_lower_case")
        prompts.refuse("default_prompt_name", "truncate_dim")
        if not poolings:
            raise JariloValueError(f"it has no {_POOLING} that names a pooling")
        return cls(
            tuple(poolings),
            "Normalize" in kinds,
            transformer.integer("max_seq_length", 0, least=0),
        )

    def adjusted(self, tokenizer: Tokenizer) -> Tokenizer:
        """A model may have been trained on fewer tokens than it has positions."""
        limits = [x for x in (tokenizer.max_length, self.max_length) if x]
        tokenizer.backend  # noqa: B018  It is built once, for both.
        tokenizer = copy.copy(tokenizer)
        tokenizer.max_length = min(limits, default=None)
        return tokenizer

    def vector(self, tokens: NDArray[Any]) -> NDArray[Any]:
        vector = np.concatenate([_POOLINGS[name](tokens) for name in self.poolings])
        return vector / max(np.linalg.norm(vector), 1e-12) if self.normalizes else vector


def embed(model: Model, inputs: Any, **how: Any) -> NDArray[Any]:
    """Without such files it is the tokens' mean. `how` is for `predict`."""
    if (origin := model.origin) is None:
        raise JariloValueError(
            "embed needs a model from from_pretrained: for another, call predict with a layer"
        )
    try:
        recipe = _Recipe.of(origin["files"])
    except JariloValueError as error:
        raise JariloValueError(f"{origin['name']} gives no sentence vectors: {error}") from error
    (hidden,) = model.find(origin["hidden"])
    width = hidden.output.shape[-1]
    parts = [np.zeros((0, width * len(recipe.poolings)), model.dtype)]
    for ids in _id_blocks(model, inputs, recipe, width):
        vectors = np.zeros((len(ids), parts[0].shape[1]), model.dtype)
        states = model.predict(ids, layer=hidden, **how)
        for row in np.flatnonzero((ids >= 0).any(1)):
            vectors[row] = recipe.vector(states[row, ids[row] >= 0])
        parts.append(vectors)
    return np.concatenate(parts)


def _id_blocks(model: Model, inputs: Any, recipe: _Recipe, width: int) -> Iterator[NDArray[Any]]:
    sources = model.sources
    if model.tokenizer is not None:
        tokenizer = recipe.adjusted(model.tokenizer)
        sources = {name: source._replace(tokenizer=tokenizer) for name, source in sources.items()}
    for columns in user_data.batches(inputs, sources, model.encoding):
        (ids,) = columns.values()
        rows = max(_MOST_VALUES // (max(ids.shape[1], 1) * width), 1)
        yield from (np.asarray(ids[start : start + rows]) for start in range(0, len(ids), rows))
