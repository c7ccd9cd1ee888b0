"""However an image is stored, it gives the pixels that it shows."""

import shutil
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageFile

import jarilo
from jarilo import JariloError, StandardWorkflow
from jarilo.data import read_images, read_samples
from jarilo.data.preprocessing import Preprocessing
from jarilo.units import All2All
from tests.data.picture_files import BGR, SRGB, planar_tiff, png_16, tiff, write_misread
from tests.data.test_images import GREY, PICTURE, pixels, put
from tests.devices import processes

RELEASED = Path(__file__).with_name("released")
WIDE = GREY.astype(np.uint16)
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])
DEEP_COLOUR = COLOUR.astype(np.uint16) * 257
STEPS = np.arange(24, dtype=np.uint16).reshape(4, 6)
SHAPE = np.pad(np.full((2, 4), 255, np.uint8), 1)


def write(folder, **files):
    """A class for each keyword, with one image."""
    for name, contents in files.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "image").write_bytes(contents)
    return folder


def alone(folder, contents):
    (folder / "alone").write_bytes(contents)
    return folder / "alone"


def net(shape):
    wf = StandardWorkflow(
        input_shape=shape, backend="numpy", progress=False, batch_size=8, epochs=1
    )
    All2All(wf, outputs=2)(wf.input)
    return wf


GREYS = {
    "16 bits": png_16(WIDE * 257),
    "16 bits and alpha": png_16(np.dstack([WIDE * 257, WIDE * 0 + 65535])),
    "16 bits, 0 is white": tiff(65535 - WIDE * 257, 0),
    "16 bits, 0 is white, deflated": tiff(65535 - WIDE * 257, 0, deflate=True),
    "16 bits, big-endian": tiff(WIDE * 257, order=">"),
    "16 bits, 0 is white, big-endian": tiff(65535 - WIDE * 257, 0, order=">"),
    "floats, big-endian, deflated": tiff(GREY / np.float32(255), order=">", deflate=True),
    "16 bits, turned": tiff(np.rot90(WIDE * 257), extra={274: 6}),
    "12 bits": tiff(np.rint(GREY * (4095 / 255)).astype(np.uint16), bits=12),
    "8 bits, 0 is white": tiff(255 - GREY, 0),
    "floats": tiff(GREY / np.float32(255)),
    "floats, 0 is white": tiff(1 - GREY / np.float32(255), 0),
    "premultiplied": tiff(np.dstack([GREY, GREY * 0 + 255]), extra={338: 1}),
}
COLOURS = {
    "PNG": png_16(DEEP_COLOUR),
    "PNG with alpha": png_16(np.dstack([DEEP_COLOUR, WIDE * 0 + 65535])),
    "TIFF": tiff(DEEP_COLOUR, 2),
    "big-endian": tiff(DEEP_COLOUR, 2, order=">"),
    "deflated": tiff(DEEP_COLOUR, 2, deflate=True),
    "planar": planar_tiff(DEEP_COLOUR),
    "turned": tiff(np.rot90(DEEP_COLOUR), 2, extra={274: 6}),
}


@pytest.mark.parametrize("kind", [*GREYS, *COLOURS])
def test_every_depth_and_sense_gives_the_ordinary_pixels(tmp_path, kind):
    contents, expected = (GREYS | COLOURS)[kind], np.dstack([GREY] * 3) if kind in GREYS else COLOUR
    np.testing.assert_array_equal(pixels(alone(tmp_path, contents)), expected)
    data = read_images(write(tmp_path, a=contents, b=contents), channels=3)
    np.testing.assert_array_equal(data.train.inputs, [expected] * 2)


@pytest.mark.parametrize(
    "values",
    [
        WIDE,
        GREY.astype(np.int32),
        GREY.astype(np.float32),
        np.rint(GREY * (4095 / 255)).astype(np.uint16),
        GREY.astype(np.uint32) * 0x01010101,
    ],
)
def test_a_set_shows_how_many_of_its_bits_it_uses(tmp_path, values):
    data = read_images(write(tmp_path, a=tiff(values), b=tiff(values)))
    np.testing.assert_array_equal(data.train.inputs[0, ..., 0], GREY)


def test_signed_bytes_keep_their_order(tmp_path):
    file = tiff((STEPS.astype(int) - 12).astype(np.int8))
    inputs = read_images(write(tmp_path, a=file, b=file)).train.inputs
    np.testing.assert_array_equal(inputs[0, ..., 0], np.rint(STEPS * (255 / 23)))


def test_a_dark_set_that_was_widened_from_8_bits_stays_dark(tmp_path):
    data = read_images(write(tmp_path, a=png_16(STEPS * 257), b=png_16(STEPS * 0)))
    np.testing.assert_array_equal(data.train.inputs[..., 0], [STEPS, STEPS * 0])


NARROW = {
    "PNG": lambda x: png_16(30000 + x),
    "colour PNG": lambda x: png_16(np.dstack([30000 + x] * 3)),
    "PNG with alpha": lambda x: png_16(np.dstack([30000 + x, x * 0 + 65535])),
    "colour TIFF": lambda x: tiff(np.dstack([30000 + x] * 3), 2, deflate=True),
    "0 is white": lambda x: tiff(30000 - x, 0),
    "planar": lambda x: planar_tiff(np.dstack([30000 + x] * 3)),
    "signed, big-endian": lambda x: tiff(x.astype("i2") - 1000, order=">", deflate=True),
    "signed": lambda x: tiff(x.astype(np.int16) - 1000),
    "floats": lambda x: tiff(x / np.float32(4096) + 273),
}


@pytest.mark.parametrize("kind", NARROW)
def test_a_narrow_range_is_learnt_once_and_travels_with_the_model(tmp_path, kind):
    file = NARROW[kind]
    data = read_images(write(tmp_path / "set", a=file(STEPS), b=file(STEPS + 62)), channels=1)
    np.testing.assert_array_equal(data.train.inputs[..., 0], [3 * STEPS, 3 * (STEPS + 62)])
    (wf := net((4, 6, 1))).fit(data, epochs=1)
    wf.save(tmp_path / "model")
    encoding = jarilo.load(tmp_path / "model").encoding
    for shift in (0, 30, 70):
        new = read_samples(alone(tmp_path, file(STEPS + shift)), encoding, (4, 6, 1)).inputs
        np.testing.assert_array_equal(new[0][..., 0], np.minimum(3 * (STEPS + shift), 255))
    with pytest.raises(JariloError, match=r"alone: its values go from .* is white in training"):
        read_samples(alone(tmp_path, file(STEPS + 5000)), encoding, (4, 6, 1)).inputs[0]


def test_the_range_serves_for_floats_too_and_leaves_other_images_alone(tmp_path):
    data = read_images(write(tmp_path / "set", a=png_16(30000 + STEPS), b=png_16(30062 + STEPS)))
    files = tiff(np.float32(30000) + STEPS), tiff(STEPS * np.float32(3 / 255))
    for contents in (*files, tiff(3 * STEPS.astype(np.uint8))):
        new = read_samples(alone(tmp_path, contents), Preprocessing.of(data), (4, 6, 1)).inputs
        np.testing.assert_array_equal(new[0][..., 0], 3 * STEPS)


def test_padding_and_hot_pixels_do_not_flatten_the_rest(tmp_path):
    flawed = np.pad(30000 + np.tile(STEPS, (6, 6)), 4)
    flawed[9, 9:12] = 50000, 60000, 65535
    inputs = read_images(write(tmp_path, a=png_16(flawed), b=png_16(flawed))).train.inputs[0]
    assert len(np.unique(inputs)) == 24 + 2
    assert (inputs[0, 0, 0], inputs[9, 9, 0]) == (0, 255)


def test_a_second_set_must_be_read_with_the_models_range(tmp_path):
    first = write(tmp_path / "1", a=png_16(30000 + STEPS), b=png_16(30062 + STEPS))
    second = write(tmp_path / "2", a=png_16(30010 + STEPS), b=png_16(30020 + STEPS))
    (wf := net((4, 6, 1))).fit(read_images(write(tmp_path / "0", a=tiff(GREY), b=tiff(GREY))))
    wf.fit(read_images(first), epochs=1)
    with pytest.raises(JariloError, match=r"value_range=\(30000.0, 30085.0\)"):
        wf.fit(read_images(second), epochs=1)
    wf.fit(data := read_images(second, value_range=(30000, 30085)), epochs=1)
    np.testing.assert_array_equal(data.train.inputs[0, ..., 0], 3 * (STEPS + 10))
    for wrong in (5, (2, 1), ("a", "b")):
        with pytest.raises(JariloError, match="value_range"):
            read_images(second, value_range=wrong)


def test_pixels_that_are_no_numbers_are_refused(tmp_path):
    write(tmp_path, a=tiff(GREY), b=tiff(np.where(GREY, np.float32(1), np.float32("nan"))))
    with pytest.raises(JariloError, match=r"b.image: some of its pixels are NaN"):
        read_images(tmp_path)


@pytest.mark.parametrize(("ink", "ground"), [(255, 0), (240, 0), (128, 255), (0, 255)])
@pytest.mark.parametrize("hidden", [0, 255])
def test_shapes_survive_on_a_transparent_ground(tmp_path, ink, ground, hidden):
    image = Image.fromarray(np.dstack([np.where(SHAPE, ink, hidden), SHAPE]).astype(np.uint8))
    indexed = Image.fromarray(SHAPE // 255).convert("P")
    indexed.putpalette([hidden] * 3 + [ink] * 3)
    for path in (
        put(tmp_path, "grey.png", image=image),
        put(tmp_path, "colour.webp", image=image.convert("RGBA"), lossless=True),
        put(tmp_path, "palette.png", image=indexed, transparency=0),
        put(tmp_path, "palette.gif", image=indexed, transparency=0, optimize=False),
        alone(tmp_path, png_16(np.where(SHAPE, ink * 257, 1), [1])),
    ):
        for shape in (4, 6, 1), (4, 6, 3):
            np.testing.assert_array_equal(pixels(path, shape)[..., 0], np.where(SHAPE, ink, ground))


def test_white_and_black_shapes_together_lie_on_grey(tmp_path):
    inks = np.tile(np.uint8([0, 0, 0, 255, 255, 255]), (4, 1))
    path = put(tmp_path, "a.png", image=Image.fromarray(np.dstack([inks, SHAPE])))
    np.testing.assert_array_equal(pixels(path)[..., 0], np.where(SHAPE, inks, 128))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_colours_come_in_srgb(tmp_path, suffix):
    def seen(values, profile, mode="RGB"):
        image = Image.fromarray(values).convert(mode, palette=Image.Palette.ADAPTIVE)
        return pixels(put(tmp_path, f"a.{suffix}", image=image, icc_profile=profile)).astype(int)

    for mode in ("RGB", "RGBA", "P"):
        np.testing.assert_allclose(seen(COLOUR[..., ::-1], BGR, mode), COLOUR, atol=1)
    for profile in (SRGB, b"damaged"):
        np.testing.assert_array_equal(seen(COLOUR, profile), COLOUR)
    np.testing.assert_array_equal(seen(GREY, BGR, "L")[..., 0], GREY)


def test_lab_is_converted(tmp_path):
    path = put(tmp_path, "a.tif", image=PICTURE.convert("LAB"))
    np.testing.assert_allclose(pixels(path, (4, 6, 1))[..., 0].astype(int), GREY, atol=1)


@pytest.mark.parametrize("suffix", ["tga", "jp2", "qoi", "pcx", "sgi"])
def test_pillows_other_formats(tmp_path, suffix):
    path = put(tmp_path, f"a.{suffix}", image=Image.fromarray(COLOUR))
    np.testing.assert_array_equal(pixels(path), COLOUR)


def test_text_is_no_image_whatever_it_starts_with(tmp_path):
    put(tmp_path, "a/1.png", "b/1.png")
    (tmp_path / "a/table.csv").write_text("BMI,age\n" + "20,30\n" * 9)
    (tmp_path / "a/drawing.eps").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 6 4\n")
    assert len(read_images(tmp_path).train) == 2
    assert read_samples(tmp_path / "a/table.csv", None, (2,)).inputs.shape == (9, 2)


def test_heic_is_read_by_a_process_that_has_not_asked_for_it(tmp_path):
    exif, upright = Image.Exif(), np.kron(GREY, np.ones((16, 16), np.uint8))
    exif[0x0112] = 6
    photo = pillow_heif.from_pillow(Image.fromarray(np.rot90(upright)).convert("RGB"))
    for name in ("a/1.HEIC", "b/misnamed.jpg"):
        (tmp_path / name).parent.mkdir()
        photo.save(tmp_path / name, quality=-1, exif=exif.tobytes())
    script = f"""
        import sys, numpy, jarilo.data
        {{}}
        try:
            data = jarilo.data.read_images({str(tmp_path)!r}, channels=1)
            print(data.input_shape)
            data = jarilo.data.read_images({str(tmp_path)!r}, channels=1, size=(64, 96))
            numpy.save({str(tmp_path / "read")!r}, data.train.inputs)
        except jarilo.JariloError as error:
            print(error)
    """
    assert "(43, 64, 1)" in processes.run(script.format(""))
    np.testing.assert_allclose(np.load(tmp_path / "read.npy")[..., 0] * 1.0, [upright] * 2, atol=1)
    output = processes.run(script.format("sys.modules['pillow_heif'] = None"))
    assert "1.HEIC: pip install pillow-heif" in output


def test_a_plug_in_that_the_user_has_registered_is_used(tmp_path, monkeypatch):
    class Reader(ImageFile.ImageFile):
        format = "OWN"

        def _open(self):
            self._mode, self._size = "L", (6, 4)
            self.tile = [ImageFile._Tile("raw", (0, 0, 6, 4), 3, "L")]

    Image.init()
    monkeypatch.setitem(Image.OPEN, "OWN", (Reader, lambda start: start.startswith(b"OWN")))
    np.testing.assert_array_equal(pixels(alone(tmp_path, b"OWN" + GREY.tobytes()))[..., 0], GREY)


def test_a_model_of_release_0_1_predicts_as_it_did(tmp_path):
    write_misread(tmp_path / "set")
    jarilo.load(RELEASED / "images.safetensors").save(tmp_path / "again")
    for model in map(jarilo.load, [RELEASED / "images.safetensors", tmp_path / "again"]):
        inputs = read_samples(tmp_path / "set", model.encoding, (4, 4, 3)).inputs
        expected = np.loadtxt(RELEASED / "images.txt")
        np.testing.assert_allclose(model.predict(inputs, backend="numpy"), expected, atol=1e-6)


def test_a_run_of_release_0_1_resumes_on_the_pixels_that_it_began_with(tmp_path):
    write_misread(tmp_path / "set")
    (run := tmp_path / "run").mkdir()
    shutil.copy(RELEASED / "images.safetensors", run / "last.safetensors")
    data = read_images(tmp_path / "set", validation=0.1, test=0.2).augmented()
    (wf := net((4, 4, 3))).fit(data, epochs=3, out=run, resume=True)
    assert (wf.result["steps"], wf.layers[-1].run_count) == (6, 4)
    assert jarilo.load(run).encoding.levels is None
