"""A loop gives the same results, and the same refusals, when its launches are replayed."""

import numpy as np
import pytest

from jarilo import AcceleratedUnit, Array, Bool, Repeater, Unit, Workflow, open_device
from jarilo.devices import Program
from jarilo.errors import GraphError, JariloError

STEPS, CHANGE_AT = 8, 5


class Count(AcceleratedUnit):
    """Adds `stride` to each of its `totals`, or twice that while `hurry` is true."""

    compiled_in = ("stride",)
    folder = None

    def __init__(self, workflow):
        super().__init__(workflow)
        self.stride, self.hurry, self.calls = 1, Bool(), []
        self.totals = [Array.zeros(1, np.int32)]
        self.demand("totals")

    def kernel_init(self):
        program = Program(self.kernel_device, "count", folders=[self.folder], lanes=1)
        self.launches = [program.plan("count", x, self.stride, groups=1) for x in self.totals]

    def kernel_run(self):
        self.calls.append(None)
        for launch in self.launches * (1 + bool(self.hurry)):
            launch()


class Replayed(Count):
    replayable = True


class Overriding(Replayed):
    def run(self):
        super().run()


class Host(Unit):
    def __init__(self, workflow, change):
        super().__init__(workflow)
        self.change, self.done = change, Bool()

    def run(self):
        if self.run_count + 1 == CHANGE_AT:
            self.change(self.workflow)
        self.done <<= self.run_count + 1 == STEPS


@pytest.fixture(scope="module", autouse=True)
def kernels(tmp_path_factory):
    Count.folder = tmp_path_factory.mktemp("kernels")
    for suffix in ("cl", "cu"):
        (Count.folder / f"count.{suffix}").write_text(
            f'#include "dialect.{suffix}"\nKERNEL void count(GLOBAL int* n, int by) {{ *n += by; }}'
        )


def loop(change=lambda wf: None, kind=Replayed, device=None):
    """Two counters, of which the second takes its stride from a unit that runs on the host."""
    wf = Workflow()
    head = Repeater(wf).link_from(wf.start_point)
    wf.first = kind(wf).link_from(head)
    wf.second = kind(wf).link_from(wf.first)
    wf.host = Host(wf, change).link_from(wf.second)
    wf.host.stride = 1
    wf.second.link_attrs(wf.host, "stride")
    head.link_from(wf.host).gate_block = wf.host.done
    wf.end_point.link_from(wf.host).gate_block = ~wf.host.done
    wf.initialize(device or open_device("ocl"))
    return wf


def totals(wf):
    return [unit.totals[0].numpy().item() for unit in (wf.first, wf.second)]


def test_once_a_round_has_recurred_its_launches_are_made_without_their_units(kernel_device):
    wf = loop(device=kernel_device)
    wf.run()
    assert totals(wf) == [STEPS, STEPS]
    assert (len(wf.second.calls), wf.second.run_count) == (3, STEPS)


@pytest.mark.parametrize("kind", [Count, Overriding])
def test_a_class_with_its_own_code_runs_itself_unless_it_says_otherwise(kind):
    wf = loop(kind=kind)
    wf.run()
    assert len(wf.second.calls) == STEPS


def test_a_synchronous_run_replays_nothing():
    wf = loop()
    wf.sync_run = True
    wf.run()
    assert len(wf.second.calls) == STEPS


CHANGES = {
    "values": (lambda wf: wf.second.totals[0].mem.fill(100), 103),
    "a Bool that run reads": (lambda wf: wf.second.hurry.__ilshift__(True), 11),
    "an attribute that run reads": (lambda wf: setattr(wf.second, "hurry", True), 11),
    "a gate's value": (lambda wf: wf.second.gate_skip.__ilshift__(True), 5),
    "a gate": (lambda wf: setattr(wf.second, "gate_skip", Bool(True)), 5),
    "a gate's function": (
        lambda wf: wf.second.gate_skip.__ilshift__(lambda: wf.host.run_count == STEPS - 1),
        7,
    ),
    "an argument": (lambda wf: wf.second.launches[0].set_arg(1, 10), 35),
}


@pytest.mark.parametrize(("change", "total"), CHANGES.values(), ids=CHANGES)
def test_a_change_between_steps_takes_effect(change, total):
    wf = loop(change)
    wf.run()
    assert totals(wf) == [STEPS, total]


REFUSALS = {
    "a setting": (lambda wf: setattr(wf.first, "stride", 2), GraphError, "stride has changed"),
    "a link's source": (lambda wf: setattr(wf.host, "stride", 2), GraphError, "stride has changed"),
    "a new link": (lambda wf: wf.first.link_attrs(wf.second, "totals"), GraphError, "totals has"),
    "a list": (lambda wf: wf.first.totals.append(Array([1])), GraphError, "totals has changed"),
    "a move": (lambda wf: wf.first.totals[0].share(wf.second.totals[0]), JariloError, "has moved"),
    "a host unit's gate": (
        lambda wf: setattr(wf.host, "gate_block", Bool(True)),
        GraphError,
        "gate_block stopped .*Host",
    ),
}


@pytest.mark.parametrize(("change", "error", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_change_that_kernels_cannot_follow_is_refused_in_the_next_step(change, error, message):
    wf = loop(change)
    with pytest.raises(error, match=message):
        wf.run()
    assert wf.host.run_count == CHANGE_AT
