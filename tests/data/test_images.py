import numpy as np
import pytest
from PIL import Image

from jarilo import JariloError
from jarilo.data import images, read_images, read_samples
from jarilo.data.lazy import LazySamples
from jarilo.data.preprocessing import Preprocessing

GREY = (np.arange(24, dtype=np.uint8) * 10).reshape(4, 6)
PICTURE = Image.fromarray(GREY)


def put(folder, *names, image=PICTURE, **options):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / name, **options)
    return folder / names[0]


def pixels(path, shape=(4, 6, 3)):
    return read_samples(path, None, shape).inputs[0]


@pytest.mark.parametrize(
    ("name", "image"),
    [
        *((f"{mode}.png", PICTURE.convert(mode)) for mode in ("L", "LA", "P", "RGB", "RGBA")),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("deep.pgm", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("real.tif", Image.fromarray(GREY / np.float32(255))),
        ("print.TIFF", PICTURE.convert("CMYK")),
    ],
)
def test_every_mode_gives_the_same_pixels(tmp_path, name, image):
    path = put(tmp_path, name, image=image)
    np.testing.assert_array_equal(pixels(path), np.dstack([GREY] * 3))
    np.testing.assert_array_equal(pixels(path, (4, 6, 1))[..., 0], GREY)


def test_what_is_transparent_is_white(tmp_path):
    clear = Image.fromarray(np.dstack([GREY, (GREY > 0) * np.uint8(255)]))
    for path in put(tmp_path, "a.png", image=clear), put(tmp_path, "b.png", transparency=0):
        np.testing.assert_array_equal(pixels(path)[..., 0], np.where(GREY, GREY, 255))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_photographs_are_turned_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    put(
        tmp_path, f"a/1.{suffix}", f"b/1.{suffix}", image=Image.fromarray(np.rot90(GREY)), exif=exif
    )
    np.testing.assert_array_equal(read_images(tmp_path).train.inputs[0, ..., 0], GREY)


def test_a_model_crops_new_images_as_its_training_images_were(tmp_path):
    path = put(tmp_path, "a/1.png", "b/1.png")
    data = read_images(tmp_path, size=4, crop=True)
    encoding = Preprocessing.from_state(Preprocessing.of(data).state())
    for inputs in (
        data.train.inputs,
        *(read_samples(x, encoding, (4, 4, 1)).inputs for x in (path, tmp_path)),
    ):
        np.testing.assert_array_equal(inputs[0][..., 0], GREY[:, 1:5])


def test_a_folder_as_people_keep_it(tmp_path, caplog):
    put(tmp_path, "train/1.png", "train/more/2.PNG", "Bus/1.png", "loose.png", ".git/a/1.png")
    put(tmp_path, "Bus/no suffix", image=Image.new("RGB", (90, 9), "red"), format="png")
    for name in ("Bus/notes.txt", "Bus/._1.png", "Bus/Thumbs.db"):
        (tmp_path / name).write_text("hello")
    (tmp_path / "car").mkdir()
    train = read_images(tmp_path).train
    assert train.targets.tolist() == ["Bus", "Bus", "train", "train"]
    assert train.inputs.shape == (4, 4, 6, 3)
    assert (train.inputs[1] == [255, 0, 0]).all()
    assert "holds no image: Bus/notes.txt, car" in caplog.text
    assert "1 image in no class folder: loose.png" in caplog.text
    names = read_samples(tmp_path, None, (2, 2, 1)).names
    assert names == ["Bus/1.png", "Bus/no suffix", "loose.png", "train/1.png", "train/more/2.PNG"]


def test_folders_of_splits_are_kept(tmp_path):
    put(tmp_path, *(f"Train/{x}/{n}.png" for x in "ab" for n in range(5)), "test/B/1.png")
    data = read_images(tmp_path, size=(3, 2), validation=0.2, test=0.5)
    assert [len(split) for split in data.splits.values()] == [8, 2, 1]
    assert (data.test.targets.tolist(), data.input_shape) == (["b"], (3, 2, 1))


def test_a_large_folder_stays_on_the_disk(tmp_path, monkeypatch):
    for n in range(8):
        put(tmp_path, f"{n % 2}/{n}.png", image=Image.new("L", (200, 100), n))
    held = read_images(tmp_path, test=0.25)
    monkeypatch.setattr(images, "memory_budget", lambda: 0)
    lazy = read_images(tmp_path, test=0.25)
    assert isinstance(lazy.test.inputs, LazySamples)
    assert lazy.input_shape == (32, 64, 1)
    np.testing.assert_array_equal(lazy.test.inputs, held.test.inputs)


def test_broken_and_huge_images_are_named(tmp_path, monkeypatch):
    whole = put(tmp_path, "a/1.png", "b/1.png").read_bytes()
    for contents in (b"", b"<html>", whole[:-25]):
        (tmp_path / "b/2.png").write_bytes(contents)
        with pytest.raises(JariloError, match=r"cannot read the image .*2\.png"):
            read_images(tmp_path)
    for limit in (20, 5):  # Pillow warns, and then refuses.
        monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
        with pytest.raises(JariloError, match=r"1\.png: .*limit"):
            read_images(tmp_path)


def test_other_mistakes(tmp_path):
    def refused(cause, call, *arguments):
        with pytest.raises(JariloError, match=cause):
            call(*arguments)

    refused("there are no images", read_images, tmp_path)
    refused("cannot read the folder", read_images, tmp_path / "absent")
    path = put(tmp_path, "a/1.png")
    refused("two or more classes, but has only a", read_images, tmp_path)
    refused(r"samples have shape \(13,\)", read_samples, path, None, (13,))
