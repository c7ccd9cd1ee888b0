import gzip
import json

import pytest
import tokenizers

from jarilo import JariloError
from jarilo.data import Tokenizer, corpus, read_corpus
from tests.data.letters import letters, spelt


@pytest.fixture
def read(tmp_path):
    def written(contents, name="data.txt", tokenizer=None, **settings):
        if isinstance(contents, list):
            contents = "".join(f"{json.dumps(record)}\n" for record in contents)
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return read_corpus(tmp_path / name, tokenizer or letters(framed=False), **settings)

    return written


def chat(*turns):
    roles = ["user", "assistant"] * len(turns)
    return {"messages": [{"role": x, "content": y} for x, y in zip(roles, turns, strict=False)]}


def test_running_text_is_cut_into_contexts_and_its_end_is_held_out(read):
    data = read("abcdefghijklmnopqrst", context=6, validation=0.15, test=0.2)
    found = {name: spelt(split.inputs) for name, split in data.splits.items()}
    assert found == {"train": ["abcdef", "ghijkl"], "validation": ["nop"], "test": ["qrst"]}
    tokenizer = letters()
    framed = read("abcde", tokenizer=tokenizer, context=5, test=0).train
    assert (spelt(framed.inputs), framed.targets) == (["<s>abc</s>", "<s>de</s>"], None)
    assert read("abcdefghi", tokenizer=tokenizer, test=0).input_shape == (5,)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_a_text_is_the_same_however_it_was_saved(saved, tmp_path):
    text = "{Café} “crème”\n\n  NA 007"
    (tmp_path / "text").write_bytes(saved(text))
    assert corpus.read_text(tmp_path / "text") == text


def test_a_long_text_has_the_ids_that_it_has_in_one_piece(read, monkeypatch):
    text = "It's  one word.\n\n  Then two words\nand 33 more, \nmore\n" * 9
    pairs = tokenizers.ByteLevelBPETokenizer()
    pairs.train_from_iterator([text], show_progress=False)
    monkeypatch.setattr(corpus, "_PIECE", 3)
    data = read(text, tokenizer=Tokenizer(pairs.to_str()), context=999, test=0)
    assert data.train.inputs[0].tolist() == pairs.encode(text).ids


@pytest.mark.parametrize("as_list", [False, True])
def test_each_text_is_closed_and_lies_in_one_split(read, caplog, as_list):
    records = [{"id": 1, "text": x} for x in ("abcdefg", "", "NA", None, "007", "NA", "h")]
    seen = set()
    for seed in range(6):
        data = read(json.dumps(records, indent=1) if as_list else records, context=5, seed=seed)
        train, test = (spelt(split.inputs) for split in data.splits.values())
        assert sorted(train + test) == ["007</s>", "NA</s>", "NA</s>", "abcde", "fg</s>", "h</s>"]
        assert ("abcde" in test) == ("fg</s>" in test)
        assert not {*train} & {*test}
        seen.add(tuple(test))
    assert len(seen) > 1
    assert f"left out 2 empty texts (line {'6, 14' if as_list else '2, 4'})" in caplog.text


def test_chats_have_their_answers_for_labels_and_are_cut(read, caplog):
    train = read(
        [chat("a", "b"), chat("a" * 9, "b"), chat("a", "bcdefg")], context=25, test=0
    ).train
    opening = "<s>user:a</s>\n<s>assistant:"
    assert spelt(train.inputs) == [f"{opening}b</s>\n", f"{opening}bcdef"]
    assert spelt(train.targets) == ["_" * 20 + "b</s>", "_" * 20 + "bcdef"]
    assert train.inputs.cut_count == 1
    assert "left out 1 chat with no answer within the context of 25 (line 2)" in caplog.text


@pytest.mark.parametrize(
    ("contents", "settings", "message"),
    [
        (" \n", {}, "is empty"),
        ("[]", {"name": "data.json"}, "is empty"),
        ("abc", {}, "only 3 tokens: too few, with test held out"),
        (b"\x89PNG\0\0\0\x01\x81", {}, "not .*text"),
        ("abcdef", {"context": 1}, "context must be"),
        ("abcdef", {"context": 9, "tokenizer": letters(max_length=8)}, "the model has 8 positions"),
        ("plain words", {"name": "data.jsonl"}, "line 1: this is not JSON"),
        ('{"text": "a"}\n\n{"text": "b\n', {}, "line 3: this is not JSON"),
        ([{"prompt": "a"}], {}, "line 1: there is no key 'text' or 'messages', only prompt"),
        ([chat("a", "b"), {"text": "a"}], {}, "line 2: there is no key 'messages'"),
        ([{"text": "a"}, "b"], {}, "line 2: each line must be a JSON object"),
        ([{"text": ["a"]}], {}, "line 1: 'text' must be a string"),
        ([{"text": ""}], {}, "all the texts in .* are empty"),
        ([{"text": "a"}], {}, "too few to spare a test set"),
        ([chat("a", "b"), chat("a")], {}, "line 2: the chat has no answer"),
        ([chat("a", "b")], {"context": 9}, "no answer begins within the context of 9"),
        (
            [chat("a", "b")],
            {"tokenizer": letters(template=None)},
            "^the model has no chat template",
        ),
    ],
)
def test_bad_files_are_named(read, contents, settings, message):
    with pytest.raises(JariloError, match=message):
        read(contents, **settings)
