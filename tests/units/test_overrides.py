"""A user's numpy code runs on a device too, or the unit is refused."""

import numpy as np
import pytest

from jarilo import AcceleratedUnit, JariloError, StandardWorkflow, open_device, units
from jarilo.units import Activation, EvaluatorSoftmax, GDAll2All
from tests.workflows.nets import QUIET, blobs, dense, weights_of

KINDS = [
    kind
    for kind in vars(units).values()
    if isinstance(kind, type) and issubclass(kind, AcceleratedUnit) and hasattr(kind, "kernel_init")
]
REFUSAL = r"overrides \w+, which the \w+ kernels .* force_numpy"


class Doubling(Activation):
    def numpy_run(self):
        self.output.assign(2 * self.input.mem)


def doubling_net(kind=Doubling, **defaults):
    workflow = StandardWorkflow(input_shape=2, **QUIET | defaults)
    kind(workflow, activation="relu")(workflow.input)
    return workflow


@pytest.mark.parametrize("fuse", [True, False])
def test_a_subclass_is_refused_until_it_forces_numpy(kernel_device, fuse):
    workflow = doubling_net(backend=kernel_device, fuse=fuse)
    with pytest.raises(JariloError, match=f"Doubling.* {REFUSAL}"):
        workflow.predict([[1, -1]])
    workflow.layers[-1].force_numpy = True
    assert workflow.predict([[1, -1]]).tolist() == [[2, -2]]


def test_so_is_a_method_of_one_layer_or_of_a_mixin(kernel_device):
    class Mixin:
        numpy_run = Doubling.numpy_run

    class Mixed(Mixin, Activation):
        pass

    patched = doubling_net(Activation, backend=kernel_device)
    patched.layers[-1].numpy_run = lambda: None
    for workflow in (patched, doubling_net(Mixed, backend=kernel_device)):
        with pytest.raises(JariloError, match=REFUSAL):
            workflow.predict([[1, -1]])


def test_kernels_must_be_for_the_backend_and_as_new_as_the_numpy_code():
    class OnOpenCL(Doubling):
        def ocl_init(self):
            self.launches = [lambda: self.output.assign(self.input.numpy() + self.input.numpy())]

    class OnCuda(Doubling):
        cuda_init = OnOpenCL.ocl_init

    class Later(OnOpenCL):
        numpy_run = Activation.numpy_run

    assert doubling_net(OnOpenCL, backend="ocl").predict([[1, -1]]).tolist() == [[2, -2]]
    for kind in (OnCuda, Later):
        with pytest.raises(JariloError, match=REFUSAL):
            doubling_net(kind, backend="ocl").predict([[1, -1]])


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_every_unit_with_kernels_notices_each_part_of_its_numpy_code(kind):
    parts = "numpy_run", "numpy_init", "numpy_update", "measure", "numpy_finish", "uniforms"
    for name in (name for name in (*parts, "blend_err_input") if hasattr(kind, name)):
        unit = object.__new__(type("Own", (kind,), {name: lambda *_: None}))
        AcceleratedUnit.__init__(unit, None)
        unit.device = open_device("ocl")
        with pytest.raises(JariloError, match=f"overrides {name}, "):
            unit._backend_methods()


def halving(kind, array_of):
    class Halving(kind):
        force_numpy = True

        def numpy_run(self):
            super().numpy_run()
            array_of(self).mem[...] /= 2

    return Halving


def test_overrides_on_the_host_train_as_on_numpy(kernel_device):
    class Own(StandardWorkflow):
        def link_evaluator(self, last):
            evaluator = halving(EvaluatorSoftmax, lambda unit: unit.err_output)(self)
            evaluator.link_attrs(self.loader, ("labels", "minibatch_labels"))
            return evaluator.link_from(last).link_attrs(last, "output")

        def link_update(self, gradients, *parents):
            update = super().link_update(gradients, *parents)
            update.__class__ = halving(type(update), lambda unit: unit.weights[1])
            update.force_numpy = True
            return update

    def trained(kind, backend):
        workflow = dense(kind=kind, backend=backend, optimizer="sgd", lr=0.1)
        workflow.layers[-1].gradient_unit = halving(GDAll2All, lambda unit: unit.gradient_bias)
        workflow.fit(*blobs(), steps=8)
        return np.concatenate([array.ravel() for array in weights_of(workflow).values()])

    expected = trained(Own, "numpy")
    np.testing.assert_allclose(trained(Own, kernel_device), expected, atol=1e-5)
    assert np.abs(trained(StandardWorkflow, "numpy") - expected).max() > 0.01
