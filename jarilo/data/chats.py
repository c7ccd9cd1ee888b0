"""Chats as a model's template spells them, and where their answers lie."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NoReturn

from jarilo.data.names import folded, listed
from jarilo.errors import JariloError, JariloValueError

Messages = Sequence[Mapping[str, Any]]

_ROLES = ("system", "user", "assistant", "tool")  # A template may know more.
# transformers' own tags around an answer. They print nothing.
_GENERATION = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


def render(template: str, messages: Messages, prompt: bool, tokens: Mapping[str, str]) -> str:
    """A template comes with a checkpoint, so it runs in jinja2's sandbox."""
    messages = _checked(messages, template)
    try:
        compiled = _compiled(template)
        return str(compiled.render(messages=messages, add_generation_prompt=prompt, **tokens))
    except JariloError:
        raise
    except Exception as error:  # A template may fail as any Python expression does.
        raise JariloValueError(f"the model's chat template fails: {error}") from None


def answers(
    spell: Callable[[Messages, bool], str], messages: Messages
) -> tuple[str, list[tuple[int, int]]]:
    """The whole chat's text, and the start and the end of each of the assistant's turns in it."""
    text, spans = spell(messages, False), []
    for place, message in enumerate(messages):
        if place and folded(message["role"]) == "assistant":
            before, after = spell(messages[:place], True), spell(messages[: place + 1], False)
            start, end = _shared(before, text), _shared(after, text)
            if start < len(before.rstrip()) or message["content"].strip() not in text[start:end]:
                raise JariloValueError(
                    "the model's chat template rewrites earlier turns, so the answer in message "
                    f"{place + 1} cannot be found"
                )
            spans.append((start, end))
    if not spans:
        roles = ", ".join(message["role"] for message in messages)
        raise JariloValueError(
            f"the chat has no answer: no message of role 'assistant' follows another ({roles})"
        )
    return text, spans


def _shared(one: str, other: str) -> int:
    """How many characters the two begin with alike."""
    if other.startswith(one):
        return len(one)
    return next((place for place, x in enumerate(other) if x != one[place]), len(other))


def _checked(messages: object, template: str) -> Messages:
    """With the roles as templates spell them."""
    if not isinstance(messages, list | tuple) or not messages:
        raise JariloValueError(f"a chat must be a list of messages, not {messages!r:.60}")
    checked = []
    for number, message in enumerate(messages, 1):
        keys = message if isinstance(message, Mapping) else {}
        if not all(isinstance(keys.get(name), str) for name in ("role", "content")):
            raise JariloValueError(
                f"message {number} must have a role and a content, both text, but is "
                f"{message!r:.80}"
            )
        role = folded(keys["role"])
        if role not in _ROLES and not (role and f"'{role}'" in template.replace('"', "'")):
            raise JariloValueError(
                f"message {number} has the role {keys['role']!r}, and none of {listed(_ROLES)}"
            )
        checked.append({**keys, "role": role})
    return checked


@lru_cache(4)
def _compiled(template: str) -> Any:
    try:
        from jinja2.sandbox import ImmutableSandboxedEnvironment
    except ImportError as error:
        raise JariloError(
            "chats need the package jinja2: in Jarilo's checkout, run pip install '.[text]'"
        ) from error
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals["raise_exception"] = _refuse
    # jinja2's own filter escapes for HTML.
    environment.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False} | how)
    plain = _GENERATION.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if 1") + tag[3], template)
    return environment.from_string(plain)


def _refuse(cause: str) -> NoReturn:
    raise JariloValueError(f"the model's chat template refuses the chat: {cause}")
