import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from jarilo import Array, Repeater, Unit, Workflow
from jarilo.devices.device import NumpyDevice
from jarilo.errors import GraphError, JariloError, JariloValueError
from jarilo.graph import workflow
from tests.graph.toys import Step, line


class Shaper(Unit):
    """Fills its `output` and its `size` at initialize."""

    def __init__(self, workflow, name, log):
        super().__init__(workflow, name=name)
        self.output, self.size, self.log = Array(), None, log

    def prepare(self):
        self.log.append(self.name)
        self.size = self.output.allocate(3, np.float32).size

    def state(self):
        return {"output": self.output}


class Patient(Unit):
    def initialize(self, device):
        if not self.input:
            return True
        self.shape = self.input.shape
        return None


def test_lookup(wf):
    first, second, other = Unit(wf), Unit(wf), Unit(wf, name="other")
    assert list(wf) == [wf.start_point, wf.end_point, first, second, other]
    assert (len(wf), wf[-1], wf[np.int64(2)], wf["other"]) == (5, other, first, other)
    assert (wf["Unit"], wf["Unit#2"]) == ([first, second], second)
    for key, message in [("x", "has no unit 'x', only start_point"), (5, "to 4"), (None, "whole")]:
        with pytest.raises(JariloError, match=message):
            wf[key]


def test_remove_takes_only_members_and_their_links(wf):
    unit, stranger = Unit(wf), Unit(Workflow())
    line(wf, unit)
    line(stranger.workflow, stranger)
    for kept in (stranger, wf.end_point):
        with pytest.raises(GraphError, match="not a unit that Workflow can remove"):
            wf.remove(kept)
        assert kept.links_from
    wf.remove(unit)
    assert (len(wf), wf.end_point.links_from, unit.workflow) == (2, [], None)


def test_initialization_follows_the_links_whatever_the_gates_say(wf, host):
    log = []
    join, z, y, a = (Shaper(wf, name, log) for name in "jzya")
    line(wf, y, z, join)
    line(wf, a, join)
    y.gate_block <<= True
    wf.initialize(host)
    assert "".join(log) == "ayzj"


@pytest.mark.parametrize("attribute", ["output", "size"])
def test_a_unit_waits_for_an_input_that_a_later_one_fills(wf, host, attribute):
    log = []
    a, b = Shaper(wf, "a", log), Shaper(wf, "b", log)
    line(wf, a, b)
    a.link_attrs(b, ("input", attribute)).demand("input")
    wf.initialize(host)
    assert log == ["b", "a"]


def test_an_initialize_that_returns_true_is_called_again(wf, host):
    patient, shaper = Patient(wf), Shaper(wf, "shaper", [])
    line(wf, patient.link_attrs(shaper, ("input", "output")), shaper)
    wf.initialize(host)
    assert (patient.shape, patient.device) == ((3,), host)


@pytest.mark.parametrize(
    ("value", "demanded", "message"),
    [
        (Array(), True, r"no unit fills its input \(linked to source\.output\)"),
        (None, True, "input must be set or linked"),
        (Array(), False, "its initialize keeps returning True"),
    ],
)
def test_a_wait_that_cannot_end_is_an_error(wf, host, value, demanded, message):
    source, patient = Unit(wf, name="source"), Patient(wf)
    source.output = value
    line(wf, source, patient.link_attrs(source, ("input", "output")))
    if demanded:
        patient.demand("input")
    with pytest.raises(GraphError, match=f"^Patient: {message}"):
        wf.initialize(host)


def test_all_units_must_be_initialized_before_a_run(wf, host):
    line(wf)
    with pytest.raises(GraphError, match="Workflow was run before it was initialized"):
        wf.run()
    wf.initialize(host)
    line(wf, Unit(wf, name="late"))
    with pytest.raises(GraphError, match="late was run before it was initialized"):
        wf.run()


@pytest.fixture
def nested(wf, host):
    """Two turns of an outer loop, each with three of an inner one."""
    log, inner = [], Workflow(wf, name="inner")
    for flow, body, last in [
        (inner, [], Step(inner, "i", log, turns=3)),
        (wf, [inner], Step(wf, "o", log, turns=2)),
    ]:
        line(flow, Repeater(flow).link_from(last), *body, last)
        flow.end_point.gate_block = ~last.done
    wf.initialize(host)
    return log


def test_an_inner_workflow_is_one_step_and_all_can_run_again(wf, nested):
    wf.run()
    wf.run()
    assert "".join(nested) == "iiio" * 4
    assert [step.stops for step in wf.units_of(Step)] == [2, 2]
    assert wf["inner"]["i"].root is wf


@pytest.mark.parametrize(("outer", "expected"), [(True, "i"), (False, "ioio")])
def test_stop_ends_the_run_of_that_workflow(wf, nested, outer, expected):
    step = wf["inner"]["i"]
    step.run = lambda: (nested.append("i"), (wf if outer else wf["inner"]).stop())
    wf.run()
    assert "".join(nested) == expected
    assert step.stops == 1


def test_a_run_after_an_interrupted_one_starts_at_the_start(wf, nested):
    def interrupt():
        del wf["o"].run
        raise KeyboardInterrupt

    wf["o"].run = interrupt
    with pytest.raises(KeyboardInterrupt):
        wf.run()
    wf.run()
    assert "".join(nested) == "iii" + "iiio" * 2


def test_a_fault_of_an_inner_graph_names_that_workflow(wf, host):
    line(wf, Workflow(wf, name="inner"))
    with pytest.raises(GraphError, match=r"^inner: end_point is linked from no unit"):
        wf.initialize(host)


def test_time_is_counted_for_each_unit_and_summed_by_class(wf, nested, monkeypatch, capsys):
    # Each Step takes one second on this clock.
    monkeypatch.setattr(workflow, "time", SimpleNamespace(perf_counter=lambda: len(nested)))
    wf.run()
    times = [(u.run_count, u.total_run_time) for u in wf.units_of(Step)]
    assert times == [(6, 6), (2, 2)]
    assert wf["inner"].total_run_time == 6
    wf.print_stats(top_number=1)
    wf.print_stats(by_name=True, top_number=2)
    total = "All units took 8.000 s of 8.000 s."
    assert " ".join(capsys.readouterr().out.split()) == (
        f"Step 8.000 s 100.0% {total} i 6.000 s 75.0% o 2.000 s 25.0% {total}"
    )


@pytest.mark.parametrize("sync_run", [False, True])
def test_sync_run_waits_after_each_unit_of_inner_workflows_too(wf, nested, sync_run):
    device, waits = NumpyDevice(), itertools.count()
    device.sync, wf.sync_run = waits.__next__, sync_run
    wf.initialize(device)
    wf.run()
    assert next(waits) == sync_run * sum(unit.run_count for unit in wf.walk())


def test_the_states_of_namesakes_stay_apart(wf, host):
    units = [Shaper(wf, "a", []) for _ in range(2)]
    line(wf, *units)
    wf.initialize(host)
    assert list(wf.state()) == ["a/output", "a#2/output"]
    wf.restore({"a/output": np.full(3, 1), "a#2/output": np.full(3, 2)})
    assert [unit.output.mem[0] for unit in units] == [1, 2]
    with pytest.raises(JariloValueError, match=r"^a#2: the saved state has no output"):
        wf.restore({"a/output": np.ones(3)})
    Shaper(wf, "a#2", [])
    with pytest.raises(GraphError, match="two units would save a#2/output"):
        wf.state()


def test_wrong_arguments_of_initialize_are_named(wf, host):
    with pytest.raises(JariloError, match="takes a device from open_device"):
        wf.initialize()
    with pytest.raises(JariloError, match="unexpected keyword argument 'snapshot'"):
        wf.initialize(host, snapshot=False)


def test_labels_follow_new_names_and_a_new_order():
    workflow = Workflow()
    units = [Unit(workflow, name=name) for name in "aab"]
    assert [unit.label for unit in units] == ["a", "a#2", "b"]
    units[0].name = "b"
    assert [unit.label for unit in units] == ["b", "a", "b#2"]
    workflow.units.reverse()
    assert [unit.label for unit in units] == ["b#2", "a", "b"]
