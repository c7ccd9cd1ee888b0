"""`jarilo tune`, with made-up methods that do the default's work, and a clock that is told."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from jarilo.cluster import run_in_threads
from jarilo.devices import Array, open_device
from jarilo.errors import BuildError
from jarilo.ops import Epilogue, Matmul, autotune, tuning
from jarilo.ops.product import Method
from jarilo.ops.tuning import Choice
from jarilo.workflows.run.tuned import initialize_tuned
from tests.workflows.nets import dense

TUNE = ("tune", "tiny.py", "--backend", "ocl")
TRAIN = ("train", "tiny.py", "--backend", "ocl")
PRODUCTS = 5  # of tiny.py: two forward, two for the weights and one for the hidden layer's errors
PLAIN, QUICK, WRONG, BROKEN, IDLE = range(5)


class Launches(list):
    seconds = 1.0


class MadeUp(Method):
    name = "made-up"

    def __init__(self, real_methods):
        self.real_methods, self.kinds = real_methods, [QUICK]
        self.planned, self.operands = [], []

    def candidates(self, product, traits):
        return ({"kind": kind} for kind in self.kinds)

    def plan(self, product, device, tunables):
        kind = tunables.get("kind", PLAIN)
        self.planned.append(kind)
        if kind == BROKEN:
            raise BuildError("it does not build")
        launches = Launches(self.real_methods(product)[-1].plan(product, device, {}))
        if kind == WRONG:
            launches.append(lambda: product.out.assign(1.001 * product.out.numpy()))
        if kind == IDLE:
            launches.clear()
        if kind == QUICK:
            self.operands.append(product)
        launches.seconds = {PLAIN: 1.0, QUICK: 0.5}.get(kind, 0.1)
        return launches


def told(work, device, rounds):
    return [[launches.seconds] * rounds for launches in work]


@pytest.fixture(autouse=True)
def method(monkeypatch, tmp_path):
    made_up = MadeUp(Matmul.methods)
    monkeypatch.setattr(Matmul, "methods", lambda product: [made_up])
    monkeypatch.setattr(autotune, "samples_in_turns", told)
    monkeypatch.setenv("JARILO_TUNING", str(tmp_path / "store"))
    return made_up


def entries():
    return sorted(Path("store").glob("*/*.json"))


def kinds_in_training(jarilo, method):
    method.planned.clear()
    assert jarilo(*TRAIN).status == 0
    return set(method.planned)


def small_product(**epilogue):
    a, b, out = (Array(np.ones(shape, np.float32)) for shape in [(8, 8), (8, 3), (8, 3)])
    return Matmul(a, b, out, Epilogue(**epilogue))


def test_the_fastest_that_agrees_is_used_until_it_is_forgotten(jarilo, method):
    method.kinds = [WRONG, BROKEN, QUICK, IDLE]
    run = jarilo(*TUNE)
    assert run.status == 0 and len(entries()) == PRODUCTS
    assert run.out.count("made-up kind=1") == PRODUCTS
    assert run.out.splitlines()[-1].split()[-3:] == ["5000.000", "2500.000", "2.00"]
    for fault in ("kind=2 differs from numpy", "kind=3 fails: it does not build", "kind=4 differs"):
        assert run.err.count(f"passed over: made-up {fault}") == PRODUCTS
    assert all(x.a.numpy().std() > 0 and x.b.numpy().std() > 0 for x in method.operands)

    assert kinds_in_training(jarilo, method) == {QUICK}
    assert f"forgotten: {PRODUCTS}" in jarilo("tune", "--forget", "--backend", "ocl").out
    assert kinds_in_training(jarilo, method) == {PLAIN}


@pytest.mark.parametrize(
    ("challenger", "wins"),
    [
        ([0.9] * 9, True),
        ([0.9] * 8 + [2], True),
        ([0.98] * 9, False),
        ([0.5] * 7 + [1.1] * 2, False),
    ],
)
def test_a_rival_must_beat_the_noise(monkeypatch, challenger, wins):
    monkeypatch.setattr(autotune, "samples_in_turns", lambda *_: [[1.0] * 9, challenger])
    outcome = autotune.search(small_product(), open_device("ocl"))
    assert (outcome.winner is not None) == wins and not outcome.faults


def test_a_product_that_adds_to_its_output_is_checked_and_left_alone():
    product = small_product(beta=1.0)
    assert autotune.search(product, open_device("ocl")).faults == []
    assert (product.out.numpy() == 1).all()


def test_operands_in_shared_memory_have_their_real_values(jarilo, method, monkeypatch):
    refusals, search = [], autotune.search

    def watched(product, device):
        refusals.extend(x.storage.refusal for x in (product.a, product.b))
        return search(product, device)

    monkeypatch.setattr(autotune, "search", watched)
    jarilo(*TUNE)
    fused, method.operands = method.operands, []
    assert any(refusals)
    jarilo(*TUNE, "--no-fuse")
    for ours, plain in zip(fused, method.operands, strict=True):
        np.testing.assert_allclose(ours.a.numpy(), plain.a.numpy(), atol=1e-5)
        np.testing.assert_allclose(ours.b.numpy(), plain.b.numpy(), atol=1e-5)


def test_a_default_that_wins_drops_an_earlier_choice(jarilo, method):
    jarilo(*TUNE)
    method.kinds = []
    assert "Nothing beat the defaults" in jarilo(*TUNE).err
    assert entries() == []


def test_ctrl_c_keeps_what_is_done(jarilo, monkeypatch):
    def pressed(*arguments):
        if len(entries()) == 2:
            raise KeyboardInterrupt
        return told(*arguments)

    monkeypatch.setattr(autotune, "samples_in_turns", pressed)
    run = jarilo(*TUNE)
    assert (run.status, len(entries()), run.out.count("kind=1")) == (130, 2, 2)
    assert open_device("ocl").watcher is None


@pytest.mark.parametrize(
    "damage",
    [
        *(b"", b"\xff{", b"[]", b"null", b"[" * 100_000),
        *({"kernels": "older"}, {"method": "gone"}, {"tunables": {"kind": 99}}, {"tunables": 7}),
        {"tunables": {"kind": BROKEN}},
    ],
    ids=lambda damage: str(damage)[:24],
)
def test_a_bad_entry_costs_only_the_tuning(method, damage):
    product, device, method.kinds = small_product(), open_device("ocl"), [QUICK, BROKEN]
    tuning.remember(product, device, Choice("made-up", {"kind": QUICK}))
    assert product.plan(device).seconds == 0.5
    (path,) = entries()
    if isinstance(damage, dict):
        damage = json.dumps(json.loads(path.read_text()) | damage).encode()
    path.write_bytes(damage)
    assert product.plan(device).seconds == 1


def test_a_choice_is_for_one_product_on_one_driver(monkeypatch):
    device, choice = open_device("ocl"), Choice("made-up", {"kind": QUICK})
    tuning.remember(small_product(), device, choice)
    assert tuning.recall(small_product(), device) == choice
    assert tuning.recall(small_product(activation="relu"), device) is None
    assert tuning.recall(small_product(), open_device("ocl", kernel_shape="gpu")) is None
    monkeypatch.setattr(device, "driver", "a newer one")
    assert tuning.recall(small_product(), device) is None


def test_a_store_that_cannot_be_written_stops_only_tune(jarilo, method):
    Path("store").write_text("a file")
    run = jarilo(*TUNE)
    assert run.status == 2 and "set $JARILO_TUNING to a folder" in run.err and not method.planned
    assert kinds_in_training(jarilo, method) == {PLAIN}


def test_off_hides_the_store(jarilo, method, monkeypatch):
    jarilo(*TUNE)
    shutil.copytree("store", "off")
    monkeypatch.setenv("JARILO_TUNING", "off")
    assert kinds_in_training(jarilo, method) == {PLAIN}
    assert "$JARILO_TUNING is off" in jarilo(*TUNE).err


def test_a_resumed_run_notices_another_tuning(jarilo):
    jarilo(*TRAIN, "--out", "run")
    jarilo(*TUNE)
    resume = (*TRAIN, "--out", "run", "--resume", "--epochs")
    assert "the saved run has tuning none, and this one " in jarilo(*resume, 2).err
    assert "tuning" not in jarilo(*resume, 3).err


def test_workers_name_their_tunings_alike(caplog):
    def work(group):
        def initialize(device):
            if group.rank:
                tuning.note(small_product(), Choice("made-up", {}))

        workflow = dense()
        workflow.group, workflow.initialize = group, initialize
        return initialize_tuned(workflow, open_device("numpy"))

    with caplog.at_level("INFO", "jarilo"):
        first, second = run_in_threads(2, work)
    assert first == second and first.startswith("none on rank 0, ")
    assert caplog.text.count("The workers' tunings differ") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "either a WORKFLOW to tune, or --forget"),
        (("tiny.py", "--forget"), "either a WORKFLOW to tune, or --forget"),
        (("tiny.py", "--backend", "numpy"), "has no kernels to tune"),
        (("tiny.py", "--backend", "ocl", "--batch-size", 0), "batch_size"),
    ],
)
def test_mistakes(jarilo, arguments, message):
    run = jarilo("tune", *arguments)
    assert run.status == 2 and message in run.err
