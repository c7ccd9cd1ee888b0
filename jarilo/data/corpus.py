"""What a language model learns from: running text, or JSON Lines of texts or of chats."""

import json
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation as checked
from jarilo.data.dataset import Dataset, Split
from jarilo.data.files import as_path
from jarilo.data.holdout import hold_out
from jarilo.data.names import counted, listed
from jarilo.data.tables.text import fault, in_utf8
from jarilo.data.tokenizer import Tokenizer
from jarilo.data.tokens import PADDING, Tokens
from jarilo.errors import JariloValueError
from jarilo.storage import PathLike

_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
# Tokenizers split at these places themselves, so the pieces have the ids of the whole.
_BOUNDARY = re.compile(r"(?<=\w)(?= \w)|(?<=\S\n)(?=\S)")
_USUAL_CONTEXT = 256
_PIECE = 1 << 16  # characters
_LEAST = 2  # tokens: one to read, and one to predict

Records = list[tuple[int, dict[str, Any]]]  # with their lines

logger = logging.getLogger("jarilo")


def read_text(path: PathLike, encoding: str | None = None, code_page: str = "cp1252") -> str:
    """A file's text, with line feeds. It may be gzipped. What is not Unicode is in `code_page`."""
    path = as_path(path)
    try:
        text = b"".join(in_utf8(path, encoding, code_page)).decode()
    except UnicodeError:
        raise JariloValueError(
            f"{path} is not {encoding or f'Unicode or {code_page}'} text: save it in UTF-8"
        ) from None
    if "\0" in text:
        raise JariloValueError(f"{path} holds a NUL, so it is not text")
    if not text.strip():
        raise JariloValueError(f"{path} is empty")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_corpus(
    path: PathLike,
    tokenizer: Tokenizer,
    *,
    context: int | None = None,
    validation: float = 0.0,
    test: float = 0.1,
    seed: int = 0,
    encoding: str | None = None,
) -> Dataset:
    """Sequences of up to `context` tokens: by default 256, or as this tokenizer has read before.

    Running text is cut into contexts, and its end is held out. Of JSON Lines, whole lines are held
    out. A `text` ends with the closing token, and may make several contexts. A chat's `messages`
    are cut to one, and have labels: the ids of the answers, and elsewhere -1.
    """
    if context is None:
        context = tokenizer.context or _USUAL_CONTEXT
        context = min(context, tokenizer.max_length or context)
    context = checked.integer("context", context, least=_LEAST)
    if context > (tokenizer.max_length or context):
        raise JariloValueError(
            f"context is {context}, but the model has {tokenizer.max_length} positions"
        )
    shares = {"validation": validation, "test": test}
    text = read_text(path := as_path(path), encoding)
    if not (_JSON.match(text) or {".json", ".jsonl", ".ndjson"} & {*path.suffixes}):
        splits = _running_text(path, text, tokenizer, context, shares)
    elif "messages" in (records := _records(path, text))[0][1]:
        whole = Dataset(_chats(path, records, tokenizer, context))
        splits = whole.split(**shares, seed=seed).splits
    else:
        splits = _texts(path, records, tokenizer, context, shares, seed)
    tokenizer.context = context
    parts: dict[str, Any] = splits
    return Dataset(**parts)


def _running_text(
    path: Path, text: str, tokenizer: Tokenizer, context: int, shares: Mapping[str, float]
) -> dict[str, Split]:
    ids = np.concatenate(list(tokenizer.bare_ids(list(_pieces(text)))))
    sizes = {
        name: max(round(share * len(ids)), _LEAST)
        for name, share in shares.items()
        if checked.number(name, share, least=0, below=1)
    }
    if (left := len(ids) - sum(sizes.values())) < _LEAST:
        held = f", with {' and '.join(sizes)} held out" * bool(sizes)
        raise JariloValueError(f"{path} has only {counted(len(ids), 'token')}: too few{held}")
    parts = np.split(ids, np.cumsum([left, *sizes.values()])[:-1])
    return {
        name: Split(Tokens(_contexts(part, tokenizer, context)))
        for name, part in zip(["train", *sizes], parts, strict=True)
    }


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while boundary := _BOUNDARY.search(text, start + _PIECE):
        yield text[start : (start := boundary.start())]
    yield text[start:]


def _contexts(ids: NDArray[Any], tokenizer: Tokenizer, context: int) -> list[NDArray[Any]]:
    room = tokenizer.room_in(context)
    contexts = (tokenizer.framed(ids[start : start + room]) for start in range(0, len(ids), room))
    return [each for each in contexts if len(each) >= _LEAST]


def _records(path: Path, text: str) -> Records:
    """Objects that follow one another, or lie in one list. Each has the first one's kind of key."""
    records: Records = []
    decoder, line, end = json.JSONDecoder(), 1, 0
    gaps = re.compile(r"[\s,\[\]]*" if text.lstrip().startswith("[") else r"\s*")
    while (gap := gaps.match(text, end)) and gap.end() < len(text):
        line += gap[0].count("\n")
        try:
            record, end = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            raise fault(path, line, f"this is not JSON: {getattr(error, 'msg', error)}") from None
        if not isinstance(record, dict):
            raise fault(path, line, "each line must be a JSON object, with text or messages")
        first = records[0][1] if records else record
        if (key := "messages" if "messages" in first else "text") not in record:
            wanted = repr(key) if records else "'text' or 'messages'"
            raise fault(path, line, f"there is no key {wanted}, only {listed(record) or 'none'}")
        records.append((line, record))
        line += text.count("\n", gap.end(), end)
    if not records:
        raise JariloValueError(f"{path} is empty")
    return records


def _texts(
    path: Path,
    records: Records,
    tokenizer: Tokenizer,
    context: int,
    shares: Mapping[str, float],
    seed: int,
) -> dict[str, Split]:
    for line, record in records:
        if not isinstance(record["text"], str | None):
            raise fault(path, line, f"'text' must be a string, not {record['text']!r:.60}")
    texts = [record["text"] or "" for _, record in records]
    # An encoder's frame closes each text already.
    closer = [] if tokenizer.frame[1] or (eos := tokenizer.special_id("eos")) is None else [eos]
    found = [
        _contexts(np.array([*ids, *closer]), tokenizer, context) if len(ids) else []
        for ids in tokenizer.bare_ids(texts)
    ]
    kept = [place for place, contexts in enumerate(found) if contexts]
    if not kept:
        raise JariloValueError(f"all the texts in {path} are empty")
    _left_out(path, records, kept, "empty text")
    firsts: dict[str, int] = {}
    copies = np.array([firsts.setdefault(texts[x], row) for row, x in enumerate(kept)])
    rows = hold_out(
        len(kept), None, **shares, seed=seed, copies=copies if len(firsts) < len(kept) else None
    )
    return {
        name: Split(Tokens([each for row in chosen for each in found[kept[row]]]))
        for name, chosen in rows.items()
    }


def _chats(path: Path, records: Records, tokenizer: Tokenizer, context: int) -> Split:
    if tokenizer.chat_template is None:
        tokenizer.render([])  # It refuses, and no line is at fault.
    kept, inputs, labels, were_cut = [], [], [], []
    for place, (line, record) in enumerate(records):
        try:
            ids, is_answer = tokenizer.encode_chat(record["messages"])
        except JariloValueError as error:
            raise fault(path, line, str(error)) from None
        if is_answer[:context].any():
            kept.append(place)
            inputs.append(ids[:context])
            labels.append(np.where(is_answer, ids, PADDING)[:context])
            were_cut.append(len(ids) > context)
    if not kept:
        raise JariloValueError(f"in {path}, no answer begins within the context of {context}")
    _left_out(path, records, kept, "chat", f" with no answer within the context of {context}")
    return Split(Tokens(inputs, were_cut=were_cut), Tokens(labels))


def _left_out(path: Path, records: Records, kept: list[int], what: str, why: str = "") -> None:
    if lines := np.delete([line for line, _ in records], kept).tolist():
        count = counted(len(lines), what)
        logger.warning("%s: left out %s%s (line %s)", path, count, why, listed(lines))
