"""A user's layer, outside the package: check_layer finds its faults, and a run can use it."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jarilo import JariloError, StandardWorkflow, check_layer, load
from jarilo.units import All2All, BatchNorm, Concat, Conv, GDAll2All, GradientUnit, Layer, parameter

ROOT = Path(__file__).parents[2]


@pytest.fixture
def folder(tmp_path):
    """The sample's files, where a user would have them. Its layer is written as in release 0.1."""
    for path in (ROOT / "samples").glob("own_layer.*"):
        shutil.copy(path, tmp_path)
    shutil.copy(ROOT / "tests/released_manual/own_layer.py", tmp_path)
    return tmp_path


def swish(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(Layer, "classes", Layer.classes.copy())
    monkeypatch.delitem(sys.modules, "own_layer", raising=False)
    return __import__("own_layer").Swish


@pytest.mark.parametrize("source", ["samples", "tests/released_manual"])
def test_the_sample_passes(folder, monkeypatch, kernel_device, source):
    shutil.copy(ROOT / source / "own_layer.py", folder)
    checks = check_layer(swish(folder, monkeypatch), (5, 37), backend=kernel_device)
    assert [check.split()[-1] for check in checks][-2:] == ["float32", "float64"]


@pytest.mark.parametrize(
    ("kind", "shapes", "settings"),
    [
        (Conv, [(2, 5, 5, 2)], {"n_kernels": 2, "kx": 2, "ky": 3, "activation": "relu"}),
        (Concat, [(2, 3), (2, 4)], {}),
        (BatchNorm, [(6, 3)], {"activation": "gelu"}),
    ],
)
def test_our_own_layers_pass(kind, shapes, settings):
    assert len(check_layer(kind, *shapes, settings=settings, backend="numpy")) == 3


# The file, a piece of it and its replacement, and what the check must say.
FAULTS = [
    (".py", "through_gate * beta)", "through_gate)", "err_input gives a slope"),
    (".py", ".sum(0)", ".mean(0)", "gradient_beta gives a slope"),
    (".py", "assign((through", "assign(self.gradient_beta.mem + (through", "gradient_beta gives"),
    (
        ".py",
        "        if self.need",
        "        error *= 2\n        if self.need",
        "writes to err_out",
    ),
    (".py", "self.allocate_err_input()", "self.need_err_input = False", "must make err_input"),
    (".py", "float = 1.0,", "float = 1.0, unsaved=1,", "keep each keyword"),
    (".py", "self.input.shape\n", "(5, 37)\n", "must follow the input's batch size"),
    (".py", "error * gate +", "error * gate * x / x +", "err_input is not finite"),
    (".py", "self.output.assign(", "self.output = (", "use its assign method"),
    (".py", "(GradientUnit, of=Swish)", "(GradientUnit)", "has no gradient unit"),
    (".cl", "[feature] = sum", "[feature] += sum", r"float32: gradient_beta\[0\] is .* numpy has"),
]


@pytest.mark.parametrize(("suffix", "piece", "replacement", "finding"), FAULTS)
def test_a_planted_fault_is_found(folder, monkeypatch, suffix, piece, replacement, finding):
    path = folder / f"own_layer{suffix}"
    text = path.read_text(encoding="utf-8")
    assert piece in text
    path.write_text(text.replace(piece, replacement), encoding="utf-8")
    with pytest.raises(JariloError, match=finding):
        check_layer(
            swish(folder, monkeypatch), (5, 37), backend="numpy" if suffix == ".py" else "ocl"
        )


class Centre(Layer):
    """It mixes rows, and forgets that some may be spare."""

    force_numpy = True

    def __init__(self, workflow, share=1.0, **more):
        self.power = more.pop("power", 1)
        super().__init__(workflow, **more)
        self.share = share

    def centred(self, rows):
        return rows - self.share**self.power * rows.mean(0)

    def numpy_run(self):
        self.output.assign(self.centred(self.input.mem))


class GDCentre(GradientUnit, of=Centre):
    force_numpy = True
    from_forward = ("input", "centred")

    def prepare(self):
        self.allocate_err_input()

    def numpy_run(self):
        self.blend_err_input(self.centred(self.err_output.mem))


class Halved(Centre):
    def __init__(self, workflow, *, share):
        super().__init__(workflow, share / 2)


@pytest.mark.parametrize(
    ("kind", "settings", "finding"),
    [
        (Centre, {}, "output changes: leave out the rows"),
        (Centre, {}, "err_input is not zero for the spare row"),
        (Centre, {"power": 2}, "power would be lost"),
        (Centre, {"share": np.float32(1)}, "must be JSON values"),
        (Halved, {"share": 1}, "it gives another output"),
    ],
)
def test_what_would_go_wrong_only_in_a_run_is_found(kind, settings, finding):
    with pytest.raises(JariloError, match=finding):
        check_layer(kind, (5, 3), settings=settings, backend="numpy")


def test_a_layer_on_the_host_claims_no_check_of_kernels():
    checks = check_layer(Centre, (5, 3), settings={"share": 0}, backend="ocl")
    assert [check.split(",")[0] for check in checks] == ["numpy"] * 3


def test_a_setting_that_may_be_positional_is_saved(tmp_path):
    wf = StandardWorkflow(input_shape=3)
    Centre(wf, 0.25, name="Mine")(wf.input)
    wf.save(tmp_path / "model")
    assert load(tmp_path / "model")["Mine"].share == 0.25


PROGRAM = """
import json, sys
import numpy as np
import jarilo
from jarilo.units import All2All
from jarilo.units.rates import Fixed
from own_layer import Swish

x = np.random.default_rng(0).standard_normal((60, 4))
y = (x[:, 0] * x[:, 1] > 0).astype(int)
for out, epochs, resume in json.loads(sys.argv[1]):
    wf = jarilo.StandardWorkflow(input_shape=4, batch_size=16, schedule=lambda steps: Fixed())
    All2All(wf, outputs=2)(Swish(wf, initial_beta=2.0)(All2All(wf, outputs=16)(wf.input)))
    wf.fit(x, y, epochs=epochs, lr=0.02, backend="ocl", out=out, resume=resume, progress=False)
model = jarilo.load(out)
accuracy = (model.predict(x, batch_size=7, backend="numpy").argmax(1) == y).mean()
moved = np.abs(model.parameters()["Swish.beta"].numpy() - 2).min()
print(json.dumps([wf.result["weights_sha256"], accuracy, float(moved)]))
"""


def test_it_trains_resumes_and_predicts_in_fresh_processes(folder):
    def run(*fits):
        child = subprocess.run(
            [sys.executable, "-c", PROGRAM, json.dumps(fits)],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert child.returncode == 0, child.stderr
        return json.loads(child.stdout)

    whole, accuracy, moved = run(("parts", 15, False), ("whole", 40, False))
    assert accuracy > 0.9 and moved > 0
    assert run(("parts", 40, True))[0] == whole


def test_running_the_sample_checks_it(folder, monkeypatch, capsys):
    monkeypatch.setenv("JARILO_BACKEND", "numpy")
    monkeypatch.setattr(Layer, "classes", Layer.classes.copy())
    runpy.run_path(str(folder / "own_layer.py"), run_name="__main__")
    assert "finite differences" in capsys.readouterr().out


@pytest.mark.parametrize("activation", ["gelu", "swish"])
def test_a_setting_named_activation_is_the_layers_own_business(activation, monkeypatch):
    monkeypatch.setattr(Layer, "classes", Layer.classes.copy())

    class Negated(Layer):
        def __init__(self, workflow, *, activation):
            super().__init__(workflow)
            self.activation = activation

        def numpy_run(self):
            self.output.assign(-self.input.mem)

    wf = StandardWorkflow(input_shape=2, backend="numpy")
    Negated(wf, activation=activation)(wf.input)
    assert wf.predict([[1, -2]]).tolist() == [[-1, 2]]


@pytest.mark.parametrize(("role", "depth"), [("matrix", 2), ("table", 2), ("scale", 1)])
def test_a_parameter_counts_by_its_role_and_not_by_its_name(role, depth, monkeypatch):
    monkeypatch.setattr(Layer, "classes", Layer.classes.copy())

    class Mixing(Layer):
        mixer = parameter(role, lambda _: (3, 3), fill=1)

    wf = StandardWorkflow(input_shape=2)
    dense = All2All(wf, outputs=3)(wf.input)
    Mixing(wf)(dense)
    assert (wf.model.depth(), wf.model.trains_only_heads()) == (depth, depth == 1)
    assert wf.remove_head() is (dense if depth == 2 else wf.input)


def test_a_gradient_unit_may_keep_its_layer_under_that_name():
    class Keeping(GDAll2All):
        def __init__(self, workflow, forward, **settings):
            super().__init__(workflow, forward, **settings)
            self.layer = forward

    wf = StandardWorkflow(input_shape=2, backend="numpy", progress=False)
    All2All(wf, outputs=2)(wf.input).gradient_unit = Keeping
    wf.fit([[0, 1], [1, 0]], ["up", "down"], steps=20, lr=0.1)
    assert wf["Keeping"].layer is wf["All2All"] and wf.result["train_accuracy"] == 1
