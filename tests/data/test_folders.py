"""Which folders are splits, which are classes, and which are refused."""

import numpy as np
import pytest
from PIL import Image

from jarilo import JariloError
from jarilo.data import read_images
from tests.data.test_holdout import assert_apart
from tests.data.test_images import put


def read(root, folders):
    """Each folder gets an image of its own shade, which tells where it has gone."""
    for shade, folder in enumerate(folders):
        put(root, f"{folder}/{shade}.png", image=Image.new("L", (2, 2), shade))
    return {
        folders[image.max()]: (name, label)
        for name, split in read_images(root).splits.items()
        for image, label in zip(split.inputs, split.targets, strict=True)
    }


@pytest.mark.parametrize(
    "pattern", ["{0}/{1}", "{0}/{0}/{1}", "{0}/images/{1}/more", "{1}/{0}", "unpacked/{0}/{1}"]
)
@pytest.mark.parametrize(
    "names",
    [
        "training_set,validation_set,test_set",
        "Train,Val,Test",
        "TrainingData,Validation Images,testing-data",
        "trainset,devset,testset",
        "seg_train,seg_eval,seg_test",
        "train2017,val2017,test2017",
        "pets_train,pets_valid,pets_test",
        "1_train,2_val,3_test",
        "trn,val,tst",
    ],
)
def test_splits_are_found_under_their_usual_names(tmp_path, names, pattern):
    expected = {
        pattern.format(name, label): (split, label)
        for name, split in zip(names.split(","), ("train", "validation", "test"), strict=True)
        for label in ("cat", "dog")
    }
    assert read(tmp_path, list(expected)) == expected


@pytest.mark.parametrize(
    "folders",
    [
        "train bus",
        "train/steam bus/red bus/blue",
        "valid invalid",
        "bullet_train test_tube contest trainers",
        "cat/day cat/night dog/day dog/night",
    ],
)
def test_classes_may_have_such_words_in_their_names(tmp_path, folders):
    expected = {x: ("train", x.split("/")[0]) for x in folders.split()}
    assert read(tmp_path, list(expected)) == expected


def test_folders_with_the_same_classes_inside_are_splits_whatever_else_their_names_say(tmp_path):
    names = {"train_v2": "train", "test_final": "test"}
    expected = {f"{x}/{y}": (names[x], y) for x in names for y in ("cat", "dog")}
    assert read(tmp_path, list(expected)) == expected


def test_the_classes_may_lie_in_a_folder_of_data(tmp_path):
    expected = {f"dataset/{y}": ("train", y) for y in ("cat", "dog")}
    assert read(tmp_path, list(expected)) == expected


def test_train_may_be_a_class_within_a_split(tmp_path):
    expected = {f"{x}/{y}": (x, y) for x in ("train", "test") for y in ("train", "bus")}
    assert read(tmp_path, list(expected)) == expected


@pytest.mark.parametrize("stray", [".", "train", "test", "val"])
def test_a_stray_image_is_named_and_changes_nothing(tmp_path, caplog, stray):
    expected = {f"{x}/{y}": (x, y) for x in ("train", "test") for y in ("cat", "dog")}
    (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations/all.json").write_text("{}")
    assert read(tmp_path, [*expected, stray]) == expected
    assert f"in no class folder: {stray}/4.png".replace("./", "") in caplog.text


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("train/a train/b test/a examples", "the images in examples are for: move"),
        ("train/a train/b test/a examples/a", "the images in examples are for"),
        ("train/a train/b train examples", "the images in examples are for"),
        ("train/a train/b old/train/a old/train/b", "the images in old are for"),
        ("cat dog test", "rename test"),
        ("cat/train cat/test dog/train dog/test dog/more", "the images in more are for"),
        ("data/train/a data/train/b examples", "split folders in data but not in examples"),
        ("data/a data/b screenshots", "data seems to hold the classes"),
        ("train test", "two or more classes, but has none"),
        ("test/a test/b val/a val/b", "needs one to train on"),
        ("train/a train/b val/a valid/a", "train, val, valid, but needs"),
        ("cats_train cats_test dogs_train dogs_test", "at most one of each"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, folders, cause):
    with pytest.raises(JariloError, match=cause):
        read(tmp_path, folders.split())


def noise(n):
    return Image.fromarray(np.random.default_rng(n).integers(0, 256, (8, 8, 3), np.uint8))


def test_copies_share_a_split_in_any_format(tmp_path):
    for n in range(80):
        put(tmp_path, *(f"{n % 2}/{n}.{x}" for x in ("png", "bmp", "tif", "ppm")), image=noise(n))
    data = read_images(tmp_path, validation=0.1, test=0.2)
    assert_apart(data)
    assert [len(split) for split in data.splits.values()] == [224, 32, 64]


def test_copies_of_training_images_are_left_out_of_a_test_folder(tmp_path, caplog):
    for n in range(4):
        put(tmp_path, f"train/{n % 2}/{n}.png", image=noise(n))
        put(tmp_path, f"test/{n % 2}/{n}.png", image=noise(n + 3))
    data = read_images(tmp_path)
    assert_apart(data)
    assert (len(data.train), len(data.test)) == (4, 3)
    assert "left out copies of training images: test/0/0.png" in caplog.text
