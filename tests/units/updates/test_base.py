"""What every optimizer does: convergence, packing, float16, bad gradients and resuming."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jarilo.devices import Array, open_device, pack
from jarilo.errors import DivergenceError, JariloValueError
from jarilo.graph import Unit
from jarilo.storage import read_snapshot, write_snapshot
from jarilo.units.rates import LearningRateAdjust, WarmupConstantDecay
from jarilo.units.updates import OPTIMIZERS, AdamWUpdate, LAMBUpdate, LANSUpdate, SGDUpdate

MAKERS = {name: partial(kind, None) for name, kind in OPTIMIZERS.items()}
MAKERS["sgd"] = partial(SGDUpdate, None, gradient_moment=0.9)
MAKERS["muon"] = partial(MAKERS["muon"], adamw_rate_share=1)
CONVERGING = {
    "sgd": {"learning_rate": 0.002},
    "adamw": {"learning_rate": 0.2},
    # Rosenbrock's valley crosses the origin, where steps that are a share of |w| would die away.
    "lamb": {"learning_rate": 0.02, "lower_bound": 1},
    "lans": {"learning_rate": 0.02, "lower_bound": 1},
}
SHAPES = [(3, 5), (0,), (9001,), (1,)]


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


def saved(update):
    return {k: v.numpy() if isinstance(v, Array) else v for k, v in update.state().items()}


def everything(update):
    return [saved(update), [array.numpy() for array in update.weights]]


def parabola(w):
    return 2 * (w - [3, -2]) * [1, 10]


def rosenbrock(w):
    x, y = w
    return [-2 * (1 - x) - 400 * x * (y - x * x), 200 * (y - x * x)]


@pytest.mark.parametrize(("slope", "best"), [(parabola, [3, -2]), (rosenbrock, [1, 1])])
@pytest.mark.parametrize("name", CONVERGING)
@pytest.mark.parametrize("device", ["numpy", "ocl"], indirect=True)
def test_converges(name, slope, best, device, start, step):
    update, weights = MAKERS[name](**CONVERGING[name]), [np.float32([-1.2, 1])]
    adjust = LearningRateAdjust(None, schedule=WarmupConstantDecay(1500, constant=0.4))
    adjust.add_gd_unit(update)
    adjust.initialize(device)
    start(update, weights)
    for _ in range(1500):
        adjust.run()
        weights = step(update, [slope(weights[0])])
    assert_allclose(weights[0], best, atol=0.01)


def test_packing_changes_nothing_and_gaps_are_left_alone(make, device, start, step, draw):
    weights, gradients = draw(SHAPES), draw(SHAPES)
    separate, packed = start(make(weights_decay=0.1), weights), make(weights_decay=0.1)
    buffers = [Array(np.full(9100, np.nan, np.float32)) for _ in range(2)]
    packed.weights, packed.gradients = (
        [buffer.view(place, shape) for place, shape in zip((1, 17, 19, 9050), SHAPES, strict=True)]
        for buffer in buffers
    )
    for array, values in zip(packed.weights, weights, strict=True):
        array.assign(values)
    packed.initialize(device)
    for _ in range(2):
        np.testing.assert_equal(step(packed, gradients), step(separate, gradients))
    np.testing.assert_equal([array.numpy() for array in packed.gradients], gradients)
    assert np.isnan(buffers[0].numpy()).sum() == 9100 - 9017


def test_500_packed_tensors_take_the_launches_of_5(make, kernel_device, draw):
    def launches(count):
        update = make()
        update.weights, update.gradients = ([Array(x) for x in draw([7] * count)] for _ in "wg")
        pack(update.weights)
        pack(update.gradients)
        update.initialize(kernel_device)
        return len(update.launches)

    assert launches(500) == launches(5) <= 6


def test_float16_weights_gather_steps_too_small_for_them(make, start, step):
    mixed = start(make(learning_rate=1e-5), [np.ones(19, np.float16), np.ones(19, np.float32)])
    for _ in range(40):
        half, full = step(mixed, [np.ones(19)] * 2)
    master = mixed.state()["masters/0"].numpy()
    assert_allclose(master, full, rtol=0, atol=1e-5)
    assert_array_equal(half, master.astype(np.float16))
    assert half.dtype == np.float16 and (half < 1).all()
    assert "masters/1" not in mixed.state()


def test_float16_conversions_are_exact(start, step):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = every[np.isfinite(every)]
    gradient = np.random.default_rng(0).permutation(values)
    sgd = start(SGDUpdate(None, learning_rate=0.5), [values])
    exact = values.astype(np.float32) - gradient.astype(np.float32) / 2
    expected = exact.clip(-65504, 65504).astype(np.float16)
    assert_array_equal(step(sgd, [gradient])[0], expected)


@pytest.mark.parametrize("initialize_again", [False, True])
def test_assigned_float16_weights_replace_their_masters(initialize_again, device, start, step):
    sgd = start(SGDUpdate(None, learning_rate=2.0**-20), [np.ones(2, np.float16)])
    step(sgd, [np.ones(2)])
    sgd.weights[0].assign([1.0, 4.0])
    if initialize_again:
        sgd.initialize(device)
    step(sgd, [np.ones(2)])
    assert_array_equal(sgd.state()["masters/0"], [1 - 2.0**-19, 4 - 2.0**-20])


def test_moments_decay_to_zero_and_never_to_subnormals(make, start, step):
    update = start(make(), [np.ones(2, np.float32)])
    slots = {k: v for k, v in update.state().items() if k.endswith("/0") and "acc" not in k}
    for array in slots.values():
        array.assign(np.finfo(np.float32).smallest_normal * 1.0005)
    step(update, [np.zeros(2)])
    assert_array_equal([array.numpy() for array in slots.values()], 0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_in_a_graph_a_bad_gradient_masks_updates_until_a_look(make, bad, dtype, start, step, draw):
    update = make(weights_decay=0.1).link_from(Unit(None))
    update.tensor_names = ["a", "b", "dense.weights", "d"]
    good, broken = draw(SHAPES, dtype), draw(SHAPES, dtype)
    broken[2][-1] = broken[3][0] = bad
    step(start(update, draw(SHAPES, dtype)), good)
    before = everything(update)
    step(update, broken)
    step(update, good)
    with pytest.raises(DivergenceError, match=r"Update: at step 2.* tensor 2 \(dense.weights\)"):
        update.check_finite()
    np.testing.assert_equal(everything(update), before)
    step(update, good)
    assert update.step_count == 2


def test_alone_it_skips_just_the_bad_steps_and_reports_the_first(make, start, step, draw):
    weights, good, broken = draw(SHAPES), draw(SHAPES), draw(SHAPES)
    broken[2][-1] = np.nan
    update, spared = start(make(), weights), start(make(), weights)
    for gradients in (good, broken, good, [np.inf] * 4, good):
        step(update, gradients)
    for _ in range(3):
        step(spared, good)
    with pytest.raises(DivergenceError, match=r"at step 2.* tensor 2 .*That step was skipped"):
        update.check_finite()
    np.testing.assert_equal(everything(update), everything(spared))


def test_float16_weights_saturate(make, start, step):
    edge = np.float16([65504, -65504])
    update = start(make(learning_rate=100), [edge])
    assert_array_equal(step(update, [[-1, 1]])[0], edge)
    assert_array_equal(update.state()["masters/0"], edge)


@pytest.mark.parametrize("look", ["stop", "state"])
def test_stop_and_state_report_a_bad_gradient(look, start, step, draw):
    update = start(SGDUpdate(None), draw([3]))
    step(update, [[0, np.nan, 0]])
    with pytest.raises(DivergenceError, match="at step 1, the gradient of tensor 0 is not finite"):
        getattr(update, look)()


def test_resumes_exactly(make, start, step, draw, tmp_path):
    def tensors():
        return [*draw(SHAPES), *draw([21], np.float16)]

    whole = start(make(weights_decay=0.1), tensors())
    for _ in range(5):
        weights = step(whole, tensors())
    write_snapshot(tmp_path / "state", saved(whole))
    resumed = start(make(weights_decay=0.1), weights)
    step(resumed, [np.nan] * 5)  # Restoring forgets this.
    resumed.restore(read_snapshot(tmp_path / "state"))
    for _ in range(5):
        gradients = tensors()
        step(whole, gradients)
        step(resumed, gradients)
    np.testing.assert_equal(everything(resumed), everything(whole))


def test_state_survives_a_move_to_another_device(make, device, start, step, draw):
    weights, gradients = draw(SHAPES), draw(SHAPES)
    moved, still = start(make(), weights), start(make(), weights)
    for target in (open_device("numpy"), open_device("ocl"), device):
        before = everything(moved)
        moved.initialize(target)
        np.testing.assert_equal(everything(moved), before)
        assert_allclose(step(moved, gradients)[2], step(still, gradients)[2], rtol=0, atol=1e-6)
    start(moved, draw([4]))
    np.testing.assert_equal(saved(moved), saved(start(make(), draw([4]))))


@pytest.mark.parametrize(
    ("other", "shapes", "message"),
    [
        (partial(LAMBUpdate, None, beta2=0.99), [2, 3], "optimizer is lamb, but .* lans"),
        (partial(LANSUpdate, None), [2, 3], "beta2 is 0.999, but the state was saved with 0.99"),
        (partial(AdamWUpdate, None), [2, 3], "optimizer is adamw, but .* lans"),
        (partial(LANSUpdate, None, beta2=0.99), [2, 4], r"tensor 1 \(b\) has shape \(4,\), but"),
        (partial(LANSUpdate, None, beta2=0.99), [2], "means/1, which fits no tensor"),
        (partial(LANSUpdate, None, beta2=0.99), [2, 3, 4], r"no means/2 for tensor 2 \(c\)"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_whole(other, shapes, message, start, step, draw):
    source, target = start(LANSUpdate(None, beta2=0.99), draw([2, 3])), other()
    step(source, draw([2, 3]))
    target.tensor_names = list("abc"[: len(shapes)])
    before = everything(start(target, draw(shapes)))
    with pytest.raises(JariloValueError, match=message):
        target.restore(saved(source))
    np.testing.assert_equal(everything(target), before)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"settings": None}, "no settings"),
        ({"steps": np.array([-1])}, "steps must be one count"),
        ({"means/0": np.float32([0, np.nan])}, "means/0 is not all finite"),
    ],
)
def test_a_damaged_state_is_refused(damage, message, start, draw):
    update = start(LANSUpdate(None), draw([2]))
    with pytest.raises(JariloValueError, match=message):
        update.restore(saved(update) | damage)


def test_tensors_without_values_are_no_trouble(make, start):
    update = start(make(), [np.zeros((0, 3), np.float32)])
    update.run()
    assert update.step_count == 1
