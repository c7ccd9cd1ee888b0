"""Units as a user of Veles would write them."""

import numpy as np
import pytest

from jarilo import AcceleratedUnit, Array, open_device
from jarilo.devices import pack
from jarilo.errors import DeviceError, GraphError, JariloError
from tests.graph.toys import line

X = np.arange(7, dtype=np.float32)


class Affine(AcceleratedUnit):
    """output = scale * input + 12 + shifts[0]"""

    def __init__(self, workflow, **kwargs):
        super().__init__(workflow, **kwargs)
        self.output, self.shifts, self.scale = Array(), Array(np.float32([100])), 2
        self.sources_["affine"] = {"TENS": 1}
        self.demand("input")

    def initialize(self, device, **kwargs):
        super().initialize(device=device, **kwargs)
        self.output.allocate(self.input.shape, self.input.dtype)

    def ocl_init(self):
        self.build_program({"ONES": 2}, dtype=self.input.dtype)
        self.assign_kernel("affine")
        self.set_args(self.input, self.shifts, 0, self.output)

    def ocl_run(self):
        self.set_arg(2, np.array([self.scale]))
        self.execute_kernel([self.input.size], None)

    def numpy_run(self):
        self.output.mem[:] = self.scale * self.input.mem + 12 + self.shifts.mem[0]


class HostOnly(AcceleratedUnit):
    def numpy_run(self):
        self.input.mem *= -1


class DeclaredHostOnly(HostOnly):
    force_numpy = True


@pytest.fixture
def ocl():
    return open_device("ocl")


@pytest.fixture
def unit():
    unit = Affine(None)
    unit.input = Array(X)
    return unit


@pytest.mark.parametrize("shape", ["cpu", "gpu"])
def test_a_plain_kernel_works_on_packed_arrays(unit, shape):
    guards = [Array(np.full(16, -1, np.float32)) for _ in range(2)]
    pack([guards[0], unit.input, unit.shifts, unit.output.allocate(7, np.float32), guards[1]])
    unit.initialize(open_device("ocl", kernel_shape=shape))
    assert unit.output.offset > unit.shifts.offset > unit.input.offset > 0
    for unit.scale in (2, 3):
        unit.run()
        np.testing.assert_array_equal(unit.output.numpy(), unit.scale * X + 112)
    assert all((guard.numpy() == -1).all() for guard in guards)


def test_a_unit_moves_from_device_to_device(unit, host, ocl):
    for step, device in enumerate([ocl, host, open_device("ocl", kernel_shape="gpu"), ocl]):
        unit.initialize(device)
        unit.input.mem += 1
        unit.run()
        np.testing.assert_array_equal(unit.output.numpy(), 2 * (X + step + 1) + 112)


@pytest.mark.parametrize("make", [lambda wf: HostOnly(wf, force_numpy=True), DeclaredHostOnly])
def test_a_host_unit_works_between_kernels(wf, ocl, make):
    first, middle, last = Affine(wf), make(wf), Affine(wf)
    first.input = Array(X)
    line(wf, first, middle.link_attrs(first, ("input", "output")), last.link_attrs(middle, "input"))
    wf.initialize(ocl)
    for values in (X, X[::-1]):
        first.input.assign(values)
        wf.run()
        np.testing.assert_array_equal(last.output.numpy(), -2 * (2 * values + 112) + 112)


def test_a_missing_backend_is_an_error(host, ocl):
    with pytest.raises(DeviceError, match=r"^HostOnly: it has no code for ocl.*force_numpy"):
        HostOnly(None).initialize(ocl)
    with pytest.raises(DeviceError, match=r"^AcceleratedUnit: it has no code for numpy"):
        AcceleratedUnit(None).initialize(host)


def test_a_kernel_that_nothing_launches_is_an_error(unit, ocl):
    unit.ocl_run = None
    with pytest.raises(DeviceError, match=r"^Affine: nothing launches kernel affine: write ocl_r"):
        unit.initialize(ocl)


def test_a_backend_is_bound_only_when_initialize_is_done(ocl):
    class Hesitant(Affine):
        def initialize(self, device):
            return True

    unit = Hesitant(None)
    unit.input = Array(X)
    assert unit.initialize(ocl) is True
    with pytest.raises(GraphError, match="Hesitant was run before it was initialized"):
        unit.run()


def test_an_empty_or_replaced_input_is_refused(unit, host):
    unit.initialize(host)
    unit.input = Array()
    with pytest.raises(GraphError, match=r"Affine\.input has changed since initialize"):
        unit.run()
    with pytest.raises(GraphError, match=r"^Affine: input is still empty"):
        unit.initialize(host)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda u: u.assign_kernel("afine"), "affine.cl has no kernel afine; it has affine"),
        (lambda u: u.set_args(u.input), r"takes \(x, shifts, scale, y\), not 1"),
        (lambda u: u.set_arg(4, 0), "index must be from 0 to 3"),
        (lambda u: u.set_arg(0, X), "x of kernel affine must be an Array"),
        (lambda u: u.set_arg(0, Array(np.ones(7))), "must hold float32, not float64"),
        (lambda u: u.set_arg(2, u.input), "scale of kernel affine must be a number"),
        (lambda u: u.set_arg(2, "2"), "scale of kernel affine must be a number"),
        (lambda u: u.execute_kernel(7, 2), "cannot run kernel affine in groups of 2"),
        (lambda u: u.execute_kernel(7, kernel=u.get_kernel("affine")), "before set_args"),
        (lambda u: (pack([u.output]), u.run()), "has moved.*initialize it again"),
        (lambda u: Affine(None).get_kernel("affine"), "call build_program"),
        (lambda u: Affine(None).set_args(), "call assign_kernel"),
        (lambda u: Affine(None).build_program(), "has no device that runs kernels"),
    ],
)
def test_misuses_with_kernels_are_explained(unit, ocl, misuse, message):
    unit.initialize(ocl)
    with pytest.raises(JariloError, match=message):
        misuse(unit)
