"""A new user's first day: the commands of docs/models.md, as they are printed there."""

import csv
import io
import shlex
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_wine

from tests.interop.onnx_export.runtime import metadata_of, run_onnx
from tests.test_manual import examples


def follow(jarilo, run):
    """Train, predict and export. Return the predictions' rows."""
    lines = [line for block in examples("models.md", "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if run in line]
    assert [command[0] for command in commands] == ["train", "predict", "export"]
    outcomes = [jarilo(*command) for command in commands]
    assert [done.status for done in outcomes] == [0, 0, 0], [done.err for done in outcomes]
    return list(csv.DictReader(io.StringIO(outcomes[1].out)))


def assert_onnx_agrees(file, inputs, rows):
    columns = metadata_of(file)["output_names"]
    printed = [[float(row[column]) for column in columns] for row in rows]
    np.testing.assert_allclose(run_onnx(file, inputs), printed, atol=1e-5)


def test_from_the_wine_table(jarilo, result_in):
    wine = load_wine()
    labels = np.array(["Barolo", "Grignolino", "Barbera"])[wine.target]
    is_new = np.arange(len(labels)) % 9 == 0
    with Path("wine.csv").open("w", newline="") as file:
        rows = np.column_stack([wine.data, labels])[~is_new]
        csv.writer(file).writerows([[*wine.feature_names, "cultivar"], *rows])
    with Path("new.csv").open("w", newline="") as file:
        csv.writer(file).writerows([wine.feature_names, *wine.data[is_new]])

    rows = follow(jarilo, "runs/wine")
    assert result_in("runs/wine")["test_accuracy"] > 0.9
    assert np.mean([row["label"] for row in rows] == labels[is_new]) >= 0.9
    assert metadata_of("wine.onnx")["input_names"] == wine.feature_names
    assert_onnx_agrees("wine.onnx", wine.data[is_new], rows)


def test_from_a_folder_of_pictures(jarilo, result_in):
    random = np.random.default_rng(0)

    def stripes(file, kind):
        pixels = random.integers(0, 100, (12, 16, 3), np.uint8)
        (pixels if kind == "across" else pixels.swapaxes(0, 1))[random.integers(3) :: 3] += 150
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(file)
        return pixels

    kinds = ["across", "upright"]
    for kind in kinds:
        for number in range(20):
            stripes(f"photos/{kind}/{number}.png", kind)
    new = [stripes(f"new_photos/{number}.png", kinds[number % 2]) for number in range(4)]
    Path("new_photos/notes.txt").write_text("a stray file")

    rows = follow(jarilo, "runs/photos")
    assert result_in("runs/photos")["test_accuracy"] == 1
    assert [(row["file"], row["label"]) for row in rows] == [
        (f"{number}.png", kinds[number % 2]) for number in range(4)
    ]
    assert_onnx_agrees("photos.onnx", new, rows)
