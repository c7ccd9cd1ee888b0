"""Pixels from 0 to 1 and from 0 to 255 are never taken for each other."""

import numpy as np
import pytest
from PIL import Image

import jarilo
from jarilo import JariloError, StandardWorkflow
from jarilo.data import Dataset, Split, read_samples
from jarilo.units import All2All
from tests.data.test_images import put
from tests.data.test_pictures import RELEASED

RANDOM = np.random.default_rng(0)
BYTES, LABELS = RANDOM.integers(0, 256, (12, 8, 8, 1), np.uint8), np.arange(12) % 2
SHARES = BYTES / np.float32(255)


def trained(inputs, **keywords):
    wf = StandardWorkflow(input_shape=inputs.shape[1:], backend="numpy", progress=False, **keywords)
    All2All(wf, outputs=2)(wf.input)
    wf.fit(inputs, LABELS, epochs=1)
    return wf


@pytest.mark.parametrize("normalization", ["standard", "none"])
@pytest.mark.parametrize("shape", [(8, 8, 1), (8, 8), (64,)])
@pytest.mark.parametrize(
    ("training", "given", "advice"),
    [
        (BYTES, SHARES, "multiply"),
        (BYTES * 1.0, SHARES[:1], "multiply"),
        (BYTES, BYTES > 99, "multiply"),
        (SHARES, BYTES, "divide"),
        (SHARES, BYTES * 1.0, "divide"),
        (SHARES, BYTES // 32, "divide"),
    ],
)
def test_the_other_scale_is_refused(tmp_path, training, given, advice, shape, normalization):
    training, given = training.reshape(-1, *shape), given.reshape(-1, *shape)
    trained(training, normalization=normalization).save(tmp_path / "model")
    model = jarilo.load(tmp_path / "model")
    with pytest.raises(JariloError, match=f"{advice} them by 255"):
        model.predict(given, backend="numpy")
    assert len(model.predict(given, backend="numpy", check_scale=False)) == len(given)


def test_black_and_white_shapes_on_the_other_scale_are_refused():
    shapes = (BYTES > 99) * 255.0
    with pytest.raises(JariloError, match="multiply"):
        trained(shapes).predict(shapes / 255)


TABLE = RANDOM.random((12, 64))
HONEST = {
    "black": (BYTES, BYTES * 0.0),
    "nearly black": (BYTES, BYTES // 128),
    "nearly black floats": (BYTES, BYTES // 128 * 1.0),
    "dim": (BYTES, BYTES / 50),
    "dark among bright": (BYTES, np.concatenate([SHARES.repeat(9, 0), BYTES[:1]])),
    "noisy": (SHARES, SHARES + RANDOM.normal(0, 1, SHARES.shape)),
    "standardized": ((BYTES - 128.0) / 74, (BYTES - 128.0) / 4),
    "a field of measurements": (SHARES * 90, SHARES),
    "a table of shares": (TABLE, TABLE * 200),
    "a table of amounts": (TABLE * 255, TABLE),
    "a table of counts": (BYTES[:, 0, :, 0], SHARES[:, 0, :, 0]),
    "a table of switches": (np.rint(TABLE), TABLE * 99),
    "series": (TABLE.reshape(12, 64, 1), TABLE.reshape(12, 64, 1) * 99),
}


@pytest.mark.parametrize("case", HONEST)
def test_honest_data_are_not_refused(case):
    training, given = HONEST[case]
    assert trained(training).predict(given).shape == (len(given), 2)


@pytest.mark.parametrize("training", [BYTES, SHARES, SHARES[..., 0], BYTES * 1.0])
def test_image_files_are_scaled_to_fit(tmp_path, training):
    model, path = trained(training), put(tmp_path, "a.png", image=Image.fromarray(BYTES[0, ..., 0]))
    for source in (path, tmp_path):
        inputs = read_samples(source, model.encoding, model.input.shape).inputs
        np.testing.assert_allclose(model.predict(inputs), model.predict(training[:1]), atol=1e-6)


@pytest.mark.parametrize("training", [SHARES * 2 - 1, BYTES * 257.0, BYTES // 16 * 1.0])
def test_image_files_are_refused_by_a_model_of_neither_scale(tmp_path, training):
    with pytest.raises(JariloError, match=r"a\.png cannot be read as an image .* NPY file"):
        read_samples(put(tmp_path, "a.png"), trained(training).encoding, (8, 8, 1))


def test_fit_refuses_the_other_scale_unless_a_normalization_says_that_it_is_meant():
    model = trained(SHARES)
    with pytest.raises(JariloError, match="the train inputs go from 0 to 255"):
        model.fit(BYTES, LABELS, epochs=1)
    with pytest.raises(JariloError, match="the test inputs go from 0 to 255"):
        model.fit(SHARES, LABELS, test=(BYTES, LABELS), epochs=1)
    model.fit(Dataset(Split(BYTES, LABELS)).normalized(mean=128, deviation=74), epochs=1)
    with pytest.raises(JariloError, match="multiply"):
        model.predict(SHARES)


def test_a_model_of_release_0_1_shows_its_scale_by_its_normalization(tmp_path):
    colours = BYTES.reshape(-1, 4, 4, 3)
    with pytest.raises(JariloError, match="multiply"):
        jarilo.load(RELEASED / "images.safetensors").predict(colours / 255, backend="numpy")
    model = jarilo.load(RELEASED / "shares.safetensors")
    with pytest.raises(JariloError, match="divide"):
        model.predict(colours, backend="numpy")
    path = put(tmp_path, "a.png", image=Image.fromarray(colours[0]))
    inputs = read_samples(path, model.encoding, (4, 4, 3)).inputs
    np.testing.assert_allclose(inputs[0], colours[0] / 255, atol=1e-7)
