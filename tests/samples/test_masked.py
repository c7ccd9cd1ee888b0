"""The sample that pre-trains a BERT."""

import json
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

from jarilo import JariloError, load
from jarilo.cli import main
from tests.workflows.nets import QUIET

SAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "samples" / "masked.py"))
TINY = {"vocabulary": 300, "context": 16, "width": 16, "depth": 1, "heads": 2}
WORDS = ["one", "two", "three", "four", "five", "six", "seven"]


@pytest.fixture
def text(tmp_path):
    (file := tmp_path / "counting.txt").write_text(" ".join(WORDS * 300))
    return file


def test_it_learns_from_the_context_and_text_fine_tunes_it(text, tmp_path):
    sets = [part for name, x in TINY.items() for part in ("--set", f"{name}={x}")]
    run = shlex.split("--steps 80 --lr 0.05 --batch-size 16 --accumulate 1 --backend numpy")
    out = tmp_path / "run"
    assert main(["train", "masked", "--data", str(text), *sets, *run, "--out", str(out)]) == 0
    assert json.loads((out / "result.json").read_text())["test_loss"] < np.log(len(WORDS)) / 2

    wf = load(out, **QUIET)
    gapped = " ".join(["", *WORDS * 2]).replace(" four", "[MASK]", 1)
    guess = wf.predict([gapped])[0, 4].argmax()
    assert wf.tokenizer.decode([guess]) == " four"

    rows = [f"{x} {y},{'low' if x == 'two' else 'high'}" for x in ("two", "six") for y in "abcdef"]
    (table := tmp_path / "table.csv").write_text("\n".join(["text,label", *rows]))
    sets = "--data", str(table), "--set", f"model={out}", "--backend", "numpy"
    tuned = tmp_path / "tuned"
    assert main(["train", "text", *sets, "--steps", "20", "--lr", "0.05", "--out", str(tuned)]) == 0
    assert json.loads((tuned / "result.json").read_text())["test_accuracy"] == 1
    assert main(["train", "text", *sets, "--set", "lora=2"]) == 2


def test_workers_and_resumed_runs_learn_the_same_tokenizer(text):
    first, second = (SAMPLE["workflow"](str(text), **TINY) for _ in range(2))
    assert first.tokenizer.definition == second.tokenizer.definition
    assert first.tokenizer.frame == ([1], [2]) and first["Vocabulary"].mask_id == 3


def test_it_takes_a_named_tokenizer_that_has_a_mask(text, tmp_path):
    files = SAMPLE["learnt_tokenizer"]("three or four", 270).files()
    for name, contents in files.items():
        (tmp_path / name).write_text(contents)
    wf = SAMPLE["workflow"](str(text), str(tmp_path), **TINY)
    assert wf.tokenizer.definition == files["tokenizer.json"]
    (tmp_path / "tokenizer.json").write_text(files["tokenizer.json"].replace("[MASK]", "[NONE]"))
    with pytest.raises(JariloError, match="has no mask token"):
        SAMPLE["workflow"](str(text), str(tmp_path), **TINY)


def test_what_it_cannot_use_is_refused(text):
    with pytest.raises(JariloError, match="needs --data"):
        SAMPLE["workflow"]()
    with pytest.raises(JariloError, match="vocabulary must be"):
        SAMPLE["workflow"](str(text), vocabulary=100)
