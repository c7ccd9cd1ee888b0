import numpy as np
import pytest

from jarilo import Array, JariloError
from jarilo.compression import Codec
from jarilo.compression.planning.layout import Layout
from jarilo.compression.planning.pipeline import Pipeline
from jarilo.compression.slots.segments import Segments, Target
from jarilo.compression.spec import parse
from jarilo.compression.stages.powersgd import FACTOR, KEY, PowerSGD
from jarilo.devices import pack
from jarilo.units import GradientCompressor


def stepper(spec, shape, device, feedback="none"):
    unit = GradientCompressor(None, codec=spec, feedback=feedback)
    unit.gradients = [Array.zeros(shape, np.float32)]
    unit.initialize(device)

    def step(values):
        unit.gradients[0].assign(values)
        unit.run()
        return unit.gradients[0].numpy()

    return step


def with_singular_values(values, rows=40, columns=30):
    random = np.random.default_rng(0)
    u, v = (np.linalg.qr(random.standard_normal((n, len(values))))[0] for n in (rows, columns))
    return (u * values) @ v.T


def test_a_step_is_the_published_one():
    random, stage = np.random.default_rng(0), PowerSGD(3)
    x, right = random.standard_normal((20, 3, 5)), random.standard_normal((15, 3))
    params = stage.get_params({FACTOR: right.T})[0]
    encoded, reports = stage.encode(x, params)
    basis = np.linalg.qr(x.reshape(20, 15) @ right)[0]
    expected = basis @ basis.T @ x.reshape(20, 15)
    np.testing.assert_allclose(stage.decode(encoded, params, shape=x.shape).ravel(), expected.flat)
    kept = stage.update_state({}, reports)[FACTOR]
    np.testing.assert_allclose(np.abs(kept) * 2 * 20**0.5, np.abs(basis.T @ x.reshape(20, 15)))


def test_the_warm_start_converges_to_the_best_approximation(device):
    x, step = with_singular_values([8, 4, 2, 1, 0.5]), stepper("powersgd(2)", (40, 30), device)
    errors = [np.square(step(x) - x).sum() for _ in range(8)]
    assert errors[0] > 5.3
    assert errors[-1] == pytest.approx(2**2 + 1 + 0.5**2, rel=1e-4)


def test_it_recovers_from_zero_column_by_column(device):
    step = stepper("powersgd(3)", (40, 30), device)
    assert not step(np.zeros((40, 30))).any()
    for x in (
        np.ones((40, 30)),
        np.eye(40, 30) * (np.arange(30) < 2),
        with_singular_values([3, 2, 1]),
    ):
        np.testing.assert_allclose(step(x), x, rtol=0, atol=1e-5)


def test_a_void_step_leaves_the_warm_start(device):
    x, last = with_singular_values([8, 4, 2, 1]), []
    for is_spoiled in (False, True):
        step = stepper("powersgd(2)", x.shape, device, "ef")
        step(x)
        assert not is_spoiled or np.isnan(step(x * np.inf)).all()
        last.append(step(x))
    np.testing.assert_array_equal(*last)


@pytest.mark.parametrize(
    ("shape", "values"),
    [((), 1), ((50,), 50), ((1, 50), 50), ((4, 4), 16), ((4, 5), 18), ((6, 2, 5), 32), ((0, 9), 0)],
)
def test_only_what_shrinks_is_factored(shape, values):
    x, codec = np.random.default_rng(0).standard_normal(shape), Codec("powersgd(2)")
    assert PowerSGD(2).outputs(shape)[KEY].size == values
    assert np.array_equal(codec.decode(codec.encode(x)), x) == (values == x.size)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_one_range_quantizes_both_factors_at_any_scale(scale):
    x, codec = with_singular_values([3, 1]) * scale, Codec("powersgd(2) | uniform(8)")
    assert np.linalg.norm(codec.decode(codec.encode(x)) - x) < 0.03 * np.linalg.norm(x)


class Sender:
    def __init__(self, tensors, device, index=0):
        arrays = [Array(tensor) for tensor in tensors]
        pack(arrays)
        self.values = Segments(arrays, device)
        tree, shape = parse("powersgd(2)"), (self.values.size,)
        self.pipeline = Pipeline(Layout(tree, shape, self.values.shapes, arrays[0].dtype), device)
        self.pipeline.set_seed(7, index)
        self.turns = tree.stage.plan_phases(
            self.pipeline.slot(self.pipeline.layout.root), self.values
        )


def summed_in_rounds(senders):
    for rounds in zip(*(sender.turns for sender in senders), strict=True):
        for launch in (launch for own in rounds for launch in own.launches):
            launch()
        if rounds[0].summand is not None:
            total = sum(own.summand.numpy() for own in rounds)
            for own in rounds:
                own.summand.assign(total)
    for sender in senders:
        pipeline, values = sender.pipeline, sender.values
        for launch in [*pipeline.clear(values), *pipeline.decode(Target(values))]:
            launch()
    return [sender.values.numpy() for sender in senders]


def test_senders_that_sum_both_rounds_get_the_step_of_their_sum(device):
    random = np.random.default_rng(0)
    tensors = [
        random.standard_normal((3, *shape), np.float32) for shape in [(9, 11), (5,), (70, 7)]
    ]
    results = summed_in_rounds([Sender([t[i] for t in tensors], device, i) for i in range(3)])
    (alone,) = summed_in_rounds([Sender([tensor.sum(0) for tensor in tensors], device)])
    np.testing.assert_array_equal(results[1:], results[:-1])
    np.testing.assert_allclose(results[0], alone, rtol=0, atol=2e-5)


def test_the_rank_is_checked():
    with pytest.raises(JariloError, match="rank must be at least 1"):
        Codec("powersgd(0)")
