import numpy as np
import pytest

from jarilo import storage
from jarilo.compression import Codec
from jarilo.devices import Array, open_device, pack
from jarilo.errors import GraphError, JariloError, JariloValueError
from jarilo.units.compressor import GradientCompressor

SHAPES = [(3, 7), (1,), (5003,), (0,), (40,)]
SIZE = 5065


def compressor(device, codec, shapes=SHAPES, *, dtype=np.float32, packed=True, **settings):
    unit = GradientCompressor(None, codec=codec, **settings)
    unit.gradients = [Array.zeros(shape, dtype) for shape in shapes]
    if packed:
        pack(unit.gradients)
    unit.initialize(device)
    return unit


def step(unit, values):
    """Run on these values, laid end to end, and return what they become."""
    ends = np.cumsum([gradient.size for gradient in unit.gradients])
    for gradient, part in zip(unit.gradients, np.split(np.asarray(values), ends), strict=False):
        gradient.assign(part.reshape(gradient.shape))
    unit.run()
    return np.concatenate([gradient.numpy().ravel() for gradient in unit.gradients])


def normal(seed, size=SIZE):
    return np.random.default_rng(seed).standard_normal(size).astype(np.float32)


def saved(unit):
    return {k: v.numpy() if isinstance(v, Array) else v for k, v in unit.state().items()}


def top(x, k):
    return np.where(np.argsort(np.argsort(-np.abs(x), kind="stable")) < k, x, 0)


@pytest.mark.parametrize("packed", [True, False])
def test_top_k_with_error_feedback_follows_the_rule(device, packed):
    unit, residual = compressor(device, "topk(0.05)", packed=packed), np.zeros(SIZE, np.float32)
    for seed in range(4):
        corrected = normal(seed) + residual
        parts = np.split(corrected, [21, 22, 5025])
        sent = np.concatenate([top(p, k) for p, k in zip(parts, [1, 1, 250, 2], strict=True)])
        residual = corrected - sent
        np.testing.assert_array_equal(step(unit, normal(seed)), sent)
        np.testing.assert_array_equal(saved(unit)["residual"], residual)


def test_model_scope_selects_across_tensors(device):
    unit, x = compressor(device, "topk(0.01)", scope="model"), np.round(normal(0) * 3)
    x[-40:] *= 2
    np.testing.assert_array_equal(step(unit, x), top(x, 50))
    np.testing.assert_array_equal(Codec("topk(0.01)").decode(unit.message()), top(x, 50))


@pytest.mark.parametrize("scope", ["tensor", "model"])
@pytest.mark.parametrize("codec", ["identity", "topk(7)", "randk(0.1)", "topk(0.1) | randk(0.5)"])
def test_error_feedback_loses_nothing(device, codec, scope):
    unit = compressor(device, codec, feedback="ef", scope=scope)
    given = np.random.default_rng(0).integers(-99, 100, (6, SIZE))  # whose sums are exact
    received = sum(step(unit, row) for row in given)
    np.testing.assert_array_equal(received + saved(unit)["residual"], given.sum(axis=0))


def test_rand_k_is_scaled_only_without_feedback_and_draws_anew(device):
    plain = compressor(device, "randk(0.25)", [(400,), (400,)])
    first, second = step(plain, np.ones(800)), step(plain, np.ones(800))
    assert set(first) == {0, 4}
    assert (first != second).any()
    assert (first[:400] != first[400:]).any()
    assert "residual" not in plain.state()
    contracting = compressor(device, "randk(0.25)", [(400,), (400,)], feedback="ef")
    np.testing.assert_array_equal(step(contracting, np.ones(800)), first / 4)


@pytest.mark.parametrize("codec", ["topk(2)", "randk(2)", "identity"])
@pytest.mark.parametrize("scope", ["tensor", "model"])
def test_what_lies_between_the_gradients_is_neither_read_nor_written(device, codec, scope):
    buffer = Array(np.full(100, np.nan, np.float32))
    unit = GradientCompressor(None, codec=codec, feedback="ef", scope=scope)
    unit.gradients = [buffer.view(61, (3, 5)), buffer.view(3, (9,))]
    unit.initialize(device)
    apart = compressor(device, codec, [(3, 5), (9,)], packed=False, feedback="ef", scope=scope)
    np.testing.assert_array_equal(step(unit, normal(0, 24)), step(apart, normal(0, 24)))
    assert np.isnan(buffer.numpy()).sum() == 100 - 24


@pytest.mark.parametrize("codec", ["topk(3)", "randk(3)", "identity"])
@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
def test_a_gradient_that_is_not_finite_is_shown_and_not_remembered(device, codec, fault):
    unit, spoiled = compressor(device, codec, feedback="ef"), normal(1)
    step(unit, normal(0))
    before, spoiled[4999] = saved(unit)["residual"], fault
    assert np.isnan(step(unit, spoiled)).all()
    np.testing.assert_array_equal(saved(unit)["residual"], before)
    assert np.isfinite(step(unit, normal(2))).all()


def test_a_sum_that_overflows_is_not_remembered(device):
    unit = compressor(device, "topk(1)", [(2,)])
    step(unit, [3e38, 2e38])
    assert np.isnan(step(unit, [0, 2e38])).all()
    assert saved(unit)["residual"].tolist() == [0, np.float32(2e38)]


def test_float16_gradients_are_compressed_as_float32(device):
    unit = compressor(device, "topk(0.1)", dtype=np.float16)
    wide = compressor(device, "topk(0.1)")
    for seed in range(3):
        x = normal(seed).astype(np.float16)
        np.testing.assert_array_equal(step(unit, x), step(wide, x).astype(np.float16))
        assert unit.message() == wide.message()


def test_the_counters_count_real_messages(device):
    shapes = [(n,) for n in (288, 32, 18432, 64, 802816, 256, 2560, 10)]  # those of fashion_cnn
    unit = compressor(device, "topk(0.01)", shapes)
    assert (unit.bytes_sent, unit.bytes_per_step, unit.payload_bits) == (0, 0.0, 0)
    with pytest.raises(GraphError, match="no message"):
        unit.message()
    picks = [np.count_nonzero(step(unit, normal(seed, 824_458))) for seed in range(2)]
    assert picks == [8244, 8244]
    assert unit.bytes_sent == 2 * len(unit.message()) == 2 * unit.bytes_per_step
    assert unit.payload_bits == 2 * (8244 * (32 + 6 + 1) + 824_457 // 64)
    assert 4 * 824_458 / unit.bytes_per_step > 78


def test_five_hundred_tensors_take_the_launches_of_five(kernel_device):
    shapes = [(n,) for n in range(1, 501)]
    many, few = (compressor(kernel_device, "topk(0.1)", s) for s in (shapes, shapes[:5]))
    assert len(many._planned.launches()) == len(few._planned.launches()) > 0
    x, reference = normal(0, 125_250), compressor(open_device("numpy"), "topk(0.1)", shapes)
    np.testing.assert_array_equal(step(many, x), step(reference, x))


def test_a_step_stays_on_the_device(kernel_device, monkeypatch):
    unit = compressor(kernel_device, "topk(0.1) | randk(0.5)")
    unit.run()
    for transfer in "allocate", "upload", "download", "sync":
        monkeypatch.setattr(kernel_device, transfer, None)
    unit.run()
    monkeypatch.undo()
    assert unit.bytes_sent == 2 * len(unit.message())


def test_a_snapshot_resumes_exactly_on_another_backend(device, tmp_path):
    codec = "topk(0.1) | randk(0.5)"
    whole = compressor(open_device("numpy"), codec, seed=5)
    for seed in range(3):
        step(whole, normal(seed))
    storage.write_snapshot(tmp_path / "state", saved(whole))
    resumed = compressor(device, "topk(k=.1)|randk(.5)", seed=5)
    resumed.restore(storage.read_snapshot(tmp_path / "state"))
    for seed in range(3, 6):
        np.testing.assert_array_equal(step(resumed, normal(seed)), step(whole, normal(seed)))
    assert resumed.message() == whole.message()
    np.testing.assert_equal(saved(resumed), saved(whole))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"codec": "topk(4)"}, r"codec is topk\(3\), but topk\(4\) was saved"),
        ({"feedback": "none"}, "feedback is ef"),
        ({"scope": "model"}, "scope is tensor"),
        ({"seed": 1}, "seed is 0"),
        ({"shapes": [[3, 7], [2]]}, r"gradient 1 has shape \[1\], but \[2\]"),
        ({"residual": np.zeros(3, np.float32)}, "residual is float32"),
        ({"residual": np.full(SIZE, np.inf, np.float32)}, "not finite"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_whole(change, cause):
    unit = compressor(open_device("numpy"), "topk(3)")
    state = saved(unit)
    step(unit, normal(0))
    before = saved(unit)
    with pytest.raises(JariloValueError, match=cause):
        unit.restore(state | change)
    np.testing.assert_equal(saved(unit), before)


def test_initializing_again_keeps_the_state_unless_the_shapes_change(kernel_device):
    host = open_device("numpy")
    moved, still = (compressor(host, "randk(0.1)", feedback="ef") for _ in range(2))
    for seed, device in enumerate([host, kernel_device, kernel_device, host]):
        moved.initialize(device)
        np.testing.assert_array_equal(step(moved, normal(seed)), step(still, normal(seed)))
    np.testing.assert_equal(saved(moved), saved(still))
    moved.gradients = moved.gradients[::-1]
    moved.initialize(host)
    assert not saved(moved)["residual"].any()
    assert moved.bytes_sent == 0


def test_force_numpy_works_on_a_devices_arrays(kernel_device):
    unit = compressor(kernel_device, "topk(3)", [(50,)])
    unit.force_numpy = True
    unit.initialize(kernel_device)
    np.testing.assert_array_equal(step(unit, normal(0, 50)), top(normal(0, 50), 3))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"codec": "topk(0)"}, "column 1: k must be"),
        ({"feedback": "yes"}, "feedback must be one of auto, none, ef"),
        ({"scope": "layer"}, "scope must be one of"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_wrong_settings_are_refused_at_construction(settings, cause):
    with pytest.raises(JariloValueError, match=f"GradientCompressor: .*{cause}"):
        GradientCompressor(None, **settings)


ONES = Array(np.ones(4))


@pytest.mark.parametrize(
    ("gradients", "cause"),
    [
        (None, "gradients must be set"),
        ([], "an empty list"),
        (ONES, "a list"),
        ([np.ones(4)], "must be an Array"),
        ([Array()], "still empty"),
        ([Array([1, 2])], "must hold float"),
        ([ONES, Array.zeros(2, np.float32)], "does not mix"),
        ([ONES, ONES.view(3, (1,))], r"gradients.0. and gradients.1. share memory"),
    ],
)
def test_wrong_gradients_are_refused(gradients, cause):
    unit = GradientCompressor(None)
    unit.gradients = gradients
    with pytest.raises(JariloError, match=cause):
        unit.initialize(open_device("numpy"))


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"codec": "none"}, {"codec": "identity"}),
        ({"codec": None}, {"codec": "identity"}),
        ({"codec": Codec("topk(2)")}, {"codec": "topk(2)"}),
        ({"codec": "topk(2)", "feedback": None}, {"codec": "topk(2)", "feedback": "none"}),
    ],
)
def test_other_spellings_of_a_setting(given, meant):
    units = [compressor(open_device("numpy"), **settings) for settings in (given, meant)]
    np.testing.assert_equal(*([step(unit, normal(0)), saved(unit)] for unit in units))
