"""Tokenizer: how a model turns texts into ids. It is saved with the model."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.data import chats
from jarilo.data.files import as_path, unpacked
from jarilo.data.tokens import Tokens
from jarilo.errors import JariloError, JariloTypeError, JariloValueError
from jarilo.storage import PathLike, State

_DEFINITION, _CONFIG, _TEMPLATE = "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"
_SPECIAL, _MODEL = "special_tokens_map.json", "config.json"
FILES = (_DEFINITION, _CONFIG, _TEMPLATE, _SPECIAL, _MODEL)

_ROLES = ("bos", "eos", "pad", "unk", "mask", "cls", "sep")
_NO_LIMIT = 10**9  # transformers writes 1e30 for that.
_CHARACTERS_AT_ONCE = 1 << 20  # An encoding takes over 100 bytes for each token.


class Tokenizer:
    """`definition` is the text of a tokenizer.json, and `config` what tokenizer_config.json holds.

    Texts are cut to `max_length` tokens. `context` is the length by which a corpus has been read.
    """

    def __init__(
        self,
        definition: str,
        config: Mapping[str, Any] | None = None,
        *,
        max_length: int | None = None,
        context: int | None = None,
    ) -> None:
        if not isinstance(definition, str) or not definition.lstrip().startswith("{"):
            raise JariloTypeError(
                f"a Tokenizer takes the text of a {_DEFINITION}: for files, call from_folder"
            )
        self.definition, self.config = definition, dict(config or {})
        self.max_length = max_length and validation.integer("max_length", max_length)
        self.context = context and validation.integer("context", context)

    @classmethod
    def from_folder(cls, folder: PathLike, max_length: int | None = None) -> Tokenizer:
        """That of a Hugging Face checkpoint. `max_length` is by default the one that it states."""
        folder = as_path(folder)
        config = _settings_in(folder / _SPECIAL) | _settings_in(folder / _CONFIG)
        if (folder / _TEMPLATE).is_file():
            config["chat_template"] = _text_of(folder / _TEMPLATE)
        if isinstance(stated := config.get("model_max_length"), int) and 0 < stated < _NO_LIMIT:
            max_length = max_length or stated
        tokenizer = cls(_text_of(folder / _DEFINITION), config, max_length=max_length)
        model = _settings_in(folder / _MODEL)
        for role in ("bos", "eos", "pad"):  # GPT-2 names them only there.
            number = next(iter(np.ravel(model.get(f"{role}_token_id", [])).tolist()), None)
            if role not in tokenizer.special_tokens and number in tokenizer.special_ids:
                tokenizer.config[f"{role}_token"] = tokenizer.backend.id_to_token(number)
        return tokenizer

    def files(self) -> dict[str, str]:
        """The texts of the files in which transformers finds it, by their names."""
        config = {name: x for name, x in self.config.items() if name != "chat_template"}
        config |= {"model_max_length": self.max_length} if self.max_length else {}
        files = {_DEFINITION: self.definition, _CONFIG: json.dumps(config, indent=2)}
        return files | ({_TEMPLATE: self.chat_template} if self.chat_template else {})

    def state(self) -> State:
        return {x: getattr(self, x) for x in ("definition", "config", "max_length", "context")}

    # The vocabulary

    @cached_property
    def backend(self) -> Any:
        """The `tokenizers` library's object, without the padding and truncation of its file."""
        try:
            import tokenizers
        except ImportError as error:
            raise JariloError(
                "texts need the package tokenizers: in Jarilo's checkout, run pip install '.[text]'"
            ) from error
        try:
            backend = tokenizers.Tokenizer.from_str(self.definition)
        except Exception as error:  # It has no class of errors.
            raise JariloValueError(f"the {_DEFINITION} cannot be read: {error}") from None
        backend.no_padding()
        backend.no_truncation()
        return backend

    @property
    def size(self) -> int:
        return int(self.backend.get_vocab_size())

    @property
    def special_tokens(self) -> dict[str, str]:
        """By their roles, such as "eos"."""
        given = {role: self.config.get(f"{role}_token") for role in _ROLES}
        tokens = {role: x.get("content") if isinstance(x, dict) else x for role, x in given.items()}
        return {role: token for role, token in tokens.items() if isinstance(token, str)}

    @cached_property
    def special_ids(self) -> set[int]:
        added = self.backend.get_added_tokens_decoder()
        return {number for number, token in added.items() if token.special}

    def special_id(self, role: str) -> int | None:
        """BERT's and RoBERTa's files leave the usual names unsaid."""
        validation.choice("a special token's role", role, _ROLES)
        named = self.special_tokens.get(role)
        tokens = [named] if named else [f"[{role.upper()}]", f"<{role}>"]
        return next((x for x in map(self.backend.token_to_id, tokens) if x is not None), None)

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The special tokens before and after each text, such as [CLS] and [SEP]."""
        encoding = self.backend.encode("a")
        own = [place for place, text in enumerate(encoding.sequence_ids) if text is not None]
        start, end = (own[0], own[-1] + 1) if own else (len(encoding) // 2,) * 2
        return encoding.ids[:start], encoding.ids[end:]

    # Texts

    def ids(self, text: str, special: bool = True) -> list[int]:
        """All of one text, however long. `special` adds the `frame`."""
        ids = next(self.bare_ids([text])).tolist()
        return [*self.frame[0], *ids, *self.frame[1]] if special else ids

    def decode(self, ids: Sequence[int] | NDArray[Any], special: bool = False) -> str:
        """Padding is left out, and so are special tokens unless `special` is set."""
        tokens = [int(number) for number in ids if number >= 0]
        return str(self.backend.decode(tokens, skip_special_tokens=not special))

    def encode(self, texts: Sequence[str], max_length: int | None = None) -> Tokens:
        """Each text in its `frame`, cut to this `max_length`, or to the tokenizer's own."""
        if isinstance(texts, str):
            raise JariloTypeError("give a list of texts, even if there is only one")
        texts, most = list(texts), max_length or self.max_length
        room = None if most is None else self.room_in(most)
        sequences, were_cut = [], []
        for ids in self.bare_ids(texts):
            sequences.append(self.framed(ids[:room]))
            were_cut.append(len(ids[:room]) < len(ids))
        return Tokens(sequences, texts, were_cut)

    def room_in(self, length: int) -> int:
        """How many of a sequence's tokens are left for the text."""
        if length <= (taken := sum(map(len, self.frame))):
            raise JariloValueError(f"a length of {length} is all taken by {taken} special tokens")
        return length - taken

    def framed(self, ids: NDArray[Any]) -> NDArray[Any]:
        before, after = self.frame
        return np.concatenate([before, ids, after], dtype=np.int32, casting="unsafe")

    def bare_ids(self, texts: Sequence[str]) -> Iterator[NDArray[Any]]:
        """Those of each text, whole and without the `frame`."""
        batch, size = [], 0
        for place, text in enumerate(texts):
            batch.append(_checked(text, place))
            if (size := size + len(text) + 16) > _CHARACTERS_AT_ONCE or place == len(texts) - 1:
                encodings = self.backend.encode_batch_fast(batch, add_special_tokens=False)
                yield from (np.array(encoding.ids, np.int32) for encoding in encodings)
                batch, size = [], 0

    # Chats

    @property
    def chat_template(self) -> str | None:
        template = self.config.get("chat_template")
        if isinstance(template, list):  # of named ones
            template = next((x["template"] for x in template if x["name"] == "default"), None)
        return template or None

    def render(self, messages: chats.Messages, prompt: bool = False) -> str:
        """A chat as the model reads it, with its special tokens. `prompt` opens an answer."""
        if self.chat_template is None:
            raise JariloValueError(
                "the model has no chat template: for chats, take one that has, such as "
                "HuggingFaceTB/SmolLM2-135M-Instruct"
            )
        tokens = {f"{role}_token": token for role, token in self.special_tokens.items()}
        return chats.render(self.chat_template, messages, prompt, tokens)

    def encode_chat(self, messages: chats.Messages) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """All its ids, and which of them belong to an answer, up to the token that closes it."""
        text, spans = chats.answers(self.render, messages)
        encoding = self.backend.encode(_checked(text, 0), add_special_tokens=False)
        ids, ends = np.array(encoding.ids, np.int32), np.array([x[1] for x in encoding.offsets])
        is_answer, is_special = np.zeros(len(ids), bool), np.isin(ids, list(self.special_ids))
        for start, end in spans:
            turn = (ends > start) & (ends <= end)
            closer = ends[turn & is_special].max(initial=0)
            is_closed = closer and not text[closer:end].strip()
            is_answer |= turn & (ends <= closer) if is_closed else turn
        return ids, is_answer


def _checked(text: object, place: int) -> str:
    if not isinstance(text, str):
        raise JariloTypeError(f"texts must be strings, but sample {place} is {text!r:.60}")
    try:
        text.encode()
    except UnicodeError as error:
        raise JariloValueError(f"text {place} is not valid Unicode: {error}") from None
    return text


def _text_of(path: Path) -> str:
    with unpacked(path) as file:
        try:
            return file.read().decode("utf-8-sig")
        except UnicodeError as error:
            raise JariloValueError(f"{path} is not UTF-8 text: {error}") from None


def _settings_in(path: Path) -> dict[str, Any]:
    text = _text_of(path) if path.is_file() else "{}"
    try:
        return {name: x for name, x in json.loads(text).items() if x is not None}
    except (ValueError, AttributeError, RecursionError) as error:
        raise JariloValueError(f"{path} is not a JSON object: {error}") from None
