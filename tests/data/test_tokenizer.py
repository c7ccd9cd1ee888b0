import json

import numpy as np
import pytest

from jarilo import JariloError
from jarilo.data import Tokenizer
from tests.data.letters import TEMPLATE, backend, letters, spelt

CHAT = [
    {"role": role, "content": content}
    for role, content in zip(["user", "assistant"] * 2, ["a", "a", "assistant", "b c"], strict=True)
]


def test_a_folder_gives_what_its_several_files_say(tmp_path):
    fixed = backend(framed=True)
    fixed.enable_padding(length=9)
    fixed.enable_truncation(4)
    fixed.save(str(tmp_path / "tokenizer.json"))
    for name, settings in {
        "tokenizer_config": {"model_max_length": 7, "chat_template": "old", "bos_token": None},
        "special_tokens_map": {"bos_token": {"content": "<s>"}},
        "config": {"eos_token_id": [1, 0], "pad_token_id": 9},
    }.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(settings))
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    (copy := tmp_path / "copy").mkdir()
    for name, text in Tokenizer.from_folder(tmp_path).files().items():
        (copy / name).write_text(text)

    for tokenizer in map(Tokenizer.from_folder, (tmp_path, copy)):
        tokens = tokenizer.encode(["", "abcde", "abcdef"])
        assert spelt(tokens) == ["<s></s>", "<s>abcde</s>", "<s>abcde</s>"]
        assert (tokens.shape, tokens.cut_count) == ((3, 7), 1)
        assert list(map(tokenizer.special_id, ("bos", "eos", "unk", "pad"))) == [0, 1, 2, None]
        assert tokenizer.decode([*tokenizer.ids("abcdefghi"), -1]) == "abcdefghi"
        assert tokenizer.render(CHAT[:1], prompt=True) == "<s>user:a</s>\n<s>assistant:"


@pytest.mark.parametrize(
    ("template", "answers"),
    [
        (TEMPLATE, ["a</s>", "b c</s>"]),
        ("<s>system:be brief</s>" + TEMPLATE, ["a</s>", "b c</s>"]),
        (
            TEMPLATE.replace(
                "{{ m.content }}", "{% generation %}{{ m.content }}{% endgeneration %}"
            ),
            ["a</s>", "b c</s>"],
        ),
        (  # No special token closes a turn, and only the last turn has an ending.
            "{% for m in messages %}{{ m.role }}:{{ m.content }}.{% endfor %}"
            "{{ 'assistant:' if add_generation_prompt else eos_token }}",
            ["a.", "b c.</s>"],
        ),
    ],
)
def test_the_answers_are_found_with_what_closes_them(template, answers):
    tokenizer = letters(template=template)
    ids, is_answer = tokenizer.encode_chat([*CHAT[:3], CHAT[3] | {"role": "Assistant "}])
    assert spelt([ids]) == [tokenizer.render(CHAT)]
    assert [x for x in spelt([np.where(is_answer, ids, -1)])[0].split("_") if x] == answers


@pytest.mark.parametrize(
    ("template", "chat", "message"),
    [
        (None, CHAT, "has no chat template"),
        (TEMPLATE, CHAT[:1], "has no answer"),
        (TEMPLATE, CHAT[1:3], "has no answer"),
        (TEMPLATE, "hello", "must be a list of messages"),
        (TEMPLATE, [CHAT[0], {"from": "gpt", "value": "a"}], "message 2 must have a role and a"),
        ("{{ raise_exception('roles must alternate') }}", CHAT, "refuses the chat: roles must"),
        (TEMPLATE, [*CHAT, {"role": "bot", "content": "a"}], "message 5 has the role 'bot'"),
        ("{% for %}", CHAT, "chat template fails"),
        ("{{ messages.pop() }}", CHAT, "chat template fails: .*unsafe"),
        ("{{ messages[-1].content }}", CHAT, "rewrites earlier turns"),
    ],
)
def test_what_makes_no_chat_is_refused(template, chat, message):
    with pytest.raises(JariloError, match=message):
        letters(template=template).encode_chat(chat)


def test_what_is_no_tokenizer_is_refused(tmp_path):
    with pytest.raises(JariloError, match=r"cannot read .*tokenizer\.json"):
        Tokenizer.from_folder(tmp_path)
    with pytest.raises(JariloError, match="call from_folder"):
        Tokenizer("tokenizer.json")
    with pytest.raises(JariloError, match=r"tokenizer\.json cannot be read"):
        Tokenizer("{}").encode(["a"])
    with pytest.raises(JariloError, match="all taken by 2 special tokens"):
        letters(max_length=2).encode(["a"])
