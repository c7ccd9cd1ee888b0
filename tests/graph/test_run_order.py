"""The order of a run, the gates, and graphs that cannot end."""

import pytest

from jarilo import Bool, Repeater, Unit
from jarilo.errors import GraphError
from tests.graph.toys import Step, chain, line


@pytest.fixture
def wire(wf):
    """Links "Sab" as start_point -> a -> b. E is the end_point, and R and Q are Repeaters."""
    units, log = {"S": wf.start_point, "E": wf.end_point}, []

    def wire(paths):
        for name in paths.replace(" ", ""):
            if name not in units:
                units[name] = Repeater(wf, name=name) if name in "RQ" else Step(wf, name, log)
        for path in paths.split():
            chain(*(units[name] for name in path))
        return log

    return wire


@pytest.fixture
def run(wf, host):
    def run():
        wf.initialize(host)
        wf.run()

    return run


@pytest.mark.parametrize(
    ("paths", "order"),
    [
        ("SE", ""),
        ("ScE SbE SaE", "abc"),
        ("SajE Sxyzj", "axyzj"),  # A join waits for its longer branch.
        ("SaE axyz", "axyz"),  # A side branch finishes.
        ("SaEb", "ab"),
        ("SRaE aR", "a"),  # No loop starts over past the end.
        ("SRaxyE aR", "axy"),
        ("SaES", "a"),
    ],
)
def test_the_order(wire, run, paths, order):
    log = wire(paths)
    run()
    assert "".join(log) == order


def test_a_unit_that_ignores_its_gate_runs_for_each_signal(wf, wire, run):
    log = wire("SajE Sxyzj")
    wf["j"].ignores_gate <<= True
    run()
    assert "".join(log) == "axjyzj"
    assert Unit(None, ignore_gate=True).ignores_gate


@pytest.mark.parametrize(("gate", "order"), [("gate_skip", "abyz"), ("gate_block", "ab")])
def test_a_skipped_unit_passes_the_signal_on_and_a_blocked_one_does_not(wf, wire, run, gate, order):
    log = wire("SabE Sxyz")
    setattr(wf["x"], gate, Bool(True))
    run()
    assert sorted(log) == sorted(order)
    assert wf["x"].run_count == 0


def test_a_gate_is_read_when_the_signal_comes(wf, wire, run):
    log = wire("SabcE")
    wf["b"].link_attrs(wf["a"], ("gate_skip", "done"))
    run()
    assert log == ["a", "c"]


@pytest.mark.parametrize("blocked", ["R", "a", None])
def test_a_loop_turns_until_the_end_is_open(wf, wire, run, blocked):
    log = wire("SRabR bE axyz")
    wf["b"].turns = 3
    wf.end_point.gate_block = ~wf["b"].done
    if blocked:
        wf[blocked].gate_block = wf["b"].done
    run()
    assert "".join(log) == "abxyz" * 3


def test_a_loop_within_a_loop(wf, wire, run):
    log = wire("SRaQbQ bcR cE")
    b, c = wf["b"], wf["c"]
    b.turns, c.turns = 3, 2
    wf["Q"].gate_block = Bool(lambda: log[-1:] == ["b"] and bool(b.done))
    c.gate_block, wf.end_point.gate_block = ~b.done, ~c.done
    run()
    assert "".join(log) == "abbbc" * 2


def test_an_arrival_is_a_flag_and_not_a_count(wf, wire, run):
    log = wire("SRaR ajE axj")
    wf["a"].turns = 3
    wf["x"].gate_block = ~wf["a"].done
    run()
    assert "".join(log) == "aaaxj"


def test_a_long_chain_needs_no_deep_stack(wf, run):
    log = []
    line(wf, *(Step(wf, "a", log) for _ in range(1500)))
    run()
    assert len(log) == 1500


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("Sa", "end_point is linked from no unit, so the workflow cannot end"),
        ("SaE b", "b is linked from no unit, so it would never run"),
        ("SaE ba", "b is linked from no unit"),
        ("SabE ba", "b waits for a waits for b, so the workflow cannot end: enter a loop through"),
        ("SaE aa", "a waits for a, so"),
        ("SE RaR", "R waits for a waits for R, so the workflow cannot end: no link leads into"),
    ],
)
def test_a_graph_that_cannot_end_is_refused_at_initialize(wf, wire, host, paths, message):
    wire(paths)
    with pytest.raises(GraphError) as caught:
        wf.initialize(host)
    assert str(caught.value).startswith(f"Workflow: {message}")


def test_a_run_that_stalls_says_where(wf, wire, run):
    wire("SajE Sbj")
    wf["b"].gate_block <<= True
    with pytest.raises(GraphError, match=r"^Workflow stalled.*stopped b; j still waits for b"):
        run()


def test_a_unit_may_run_before_its_siblings_whatever_its_name(wf, wire, run):
    log = wire("SaE SzE")
    wf["z"].runs_first = True
    run()
    assert "".join(log) == "za"
