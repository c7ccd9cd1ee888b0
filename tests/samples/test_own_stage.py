"""The sample of a user's stage passes its check, and trains by its name."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np

from jarilo import load
from jarilo.cli import main
from jarilo.compression import Codec, EncoderComposer, Hadamard
from jarilo.compression.stage import STAGES
from tests.cli.made_up import write_fashion
from tests.compression.own_stages import own_names  # noqa: F401

SAMPLE = str(Path(__file__).parents[2] / "samples" / "own_stage.py")


def test_it_passes_its_check(capsys, monkeypatch):
    monkeypatch.setenv("JARILO_BACKEND", "ocl")
    runpy.run_path(SAMPLE, run_name="__main__")
    printed = capsys.readouterr().out
    assert all(check in printed for check in ("bias", "bound", "agreement of"))


def test_a_flag_names_it_in_a_workflow_on_a_device(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    images, labels = write_fashion(tmp_path, train=640, test=50)
    flags = "--backend", "ocl", "--epochs", "3", "--compress", "ternary(64)"
    out = tmp_path / "run"
    assert main(["train", SAMPLE, *flags, "--data", str(tmp_path), "--out", str(out)]) == 0
    result = json.loads((out / "result.json").read_text())
    assert result["test_accuracy"] > 0.9
    assert 0 < result["bytes_per_step"] - result["parameters"] * (2 / 8 + 4 / 64) < 60
    del STAGES["ternary"]  # A trained model does not need it.
    assert (load(out).predict(images).argmax(1) == labels).mean() > 0.9


def test_fit_takes_an_encoder_with_it(tmp_path):
    write_fashion(tmp_path, train=128, test=10)
    sample = runpy.run_path(SAMPLE)
    root = EncoderComposer(Hadamard())
    root.add_child(sample["Ternary"](), "hadamard_values")
    wf = sample["workflow"](tmp_path)
    wf.fit(epochs=1, backend="numpy", compress=root.make())
    codec, sizes = Codec(root.make()), [784 * 256, 256, 2560, 10]
    payload = sum(len(codec.encode(np.ones(size, np.float32))) - 40 for size in sizes)
    assert wf.result["bytes_per_step"] == 40 + payload
