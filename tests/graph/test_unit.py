from functools import partial

import numpy as np
import pytest

from jarilo import Array, Bool, Unit, Workflow
from jarilo.errors import GraphError, JariloTypeError, JariloValueError


@pytest.fixture
def abc(wf):
    return [Unit(wf, name=name) for name in "abc"]


def test_namesakes_are_told_apart(wf):
    units = [Unit(wf), Unit(wf, name="other"), Unit(wf)]
    assert [unit.label for unit in units] == ["Unit", "other", "Unit#2"]


@pytest.mark.parametrize(
    ("unlink", "sources_of_b", "sources_of_c"),
    [
        (lambda a, b: b.unlink_from(a), "", "ab"),
        (lambda a, b: b.unlink_before(), "", "ab"),
        (lambda a, b: b.unlink_after(), "a", "a"),
        (lambda a, b: b.unlink_all(), "", "a"),
    ],
)
def test_control_links_come_and_go(abc, unlink, sources_of_b, sources_of_c):
    a, b, c = abc
    assert c.link_from(a, b.link_from(a, a)) is c
    assert unlink(a, b) is b
    for unit, expected in ((b, sources_of_b), (c, sources_of_c)):
        assert "".join(source.name for source in unit.links_from) == expected
        assert "".join(source.name for source in abc if unit in source.links_to) == expected


@pytest.mark.parametrize("value", [3, "text", (1, 2), None, [1], Array(), Bool()])
def test_every_data_link_is_live(abc, value):
    a, b, c = abc
    a.x = value
    assert c.link_attrs(b.link_attrs(a, "x"), ("y", "x")) is c
    assert c.y is value
    a.x = 4
    assert (b.x, c.y) == (4, 4)
    assert not hasattr(Unit(None), "y")


def test_only_a_two_way_link_writes_through(abc):
    a, b, c = abc
    a.x, a.flag = 1, Bool()
    b.link_attrs(a, "x", "flag")
    c.link_attrs(a, "x", two_way=True)
    c.x = 2
    with pytest.raises(GraphError, match=r"b\.x is linked to a\.x.*two_way"):
        b.x = 3
    b.flag <<= True
    assert (a.x, b.x, bool(a.flag)) == (2, 2, True)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda a, b: b.link_from("a"), JariloTypeError, "b: link_from takes units"),
        (lambda a, b: b.link_from(Unit(Workflow())), GraphError, "b and Unit are in different"),
        (lambda a, b: b.unlink_from(a), GraphError, "b is not linked from <a>"),
        (lambda a, b: b.link_attrs(a, "y"), AttributeError, "b links y to a.y, which does not"),
        (lambda a, b: b.link_attrs("x"), JariloTypeError, "b: link_attrs takes a unit first"),
        (lambda a, b: b.link_attrs(a, ["x", "x"]), JariloTypeError, "b: link_attrs takes names"),
        (lambda a, b: b.link_attrs(a, ("x",)), JariloTypeError, "b: link_attrs takes names"),
        (lambda a, b: b.link_attrs(a, ("run", "x")), GraphError, "b.run belongs to the class"),
        (lambda a, b: a.link_attrs(b.link_attrs(a, "x"), "x"), GraphError, "a.x would be linked"),
        (lambda a, b: b.demand(["x"]), JariloTypeError, "b: demand takes names"),
        (lambda a, b: setattr(b, "gate_skip", True), JariloTypeError, "b: gate_skip must be a"),
        (lambda a, b: setattr(b, "gate_block", None), JariloTypeError, "b: gate_block must be"),
        (lambda a, b: setattr(b, "ignores_gate", 1), JariloTypeError, "b: ignores_gate must be"),
        (lambda a, b: b.initialize("ocl"), JariloTypeError, "b: initialize takes a device"),
        (lambda a, b: Unit("wf"), JariloTypeError, "Unit takes its workflow first"),
        (lambda a, b: Unit(None, nmae="x"), JariloTypeError, "Unit got an unexpected keyword"),
    ],
)
def test_misuses_name_the_unit(abc, misuse, error, message):
    abc[0].x = 1
    with pytest.raises(error) as caught:
        misuse(*abc[:2])
    assert str(caught.value).startswith(message)


def test_demands_are_checked_before_any_initialize(wf, host):
    class WithoutSuper(Unit):
        def initialize(self, **kwargs):
            self.given = kwargs

    unit = WithoutSuper(wf)
    unit.kept = 0
    unit.demand("kept", "x", "y", "z")
    unit.undemand("y")
    with pytest.raises(AttributeError, match=r"^WithoutSuper: x, z must be set or linked"):
        unit.initialize(host)
    assert unit.device is None
    unit.x, unit.z = False, Array()
    unit.initialize(device=host)
    assert (unit.device, unit.given, unit.kept) == (host, {"device": host}, 0)


def test_overrides_of_initialize_cooperate(host):
    calls = []

    class Base(Unit):
        def initialize(self, device):
            calls.append("base")
            super().initialize(device)

    class Left(Base):
        prepare = partial(calls.append, "prepare")

    class Right(Base):
        def initialize(self, device, **kwargs):
            calls.append("right")
            super().initialize(device=device, **kwargs)

    class Both(Left, Right):
        pass

    Both(None).initialize(host)
    assert calls == ["right", "base", "prepare"]


def test_a_refused_unit_is_named_and_stays_out_of_its_workflow(wf):
    class Picky(Unit):
        def __init__(self, workflow):
            super().__init__(workflow, name="a")
            self.link_from(workflow.start_point)
            raise JariloValueError("any size will not do")

    with pytest.raises(JariloValueError, match=r"^a: any size"):
        Picky(wf)
    assert (len(wf), wf.start_point.links_to) == (2, [])


def test_a_fault_within_a_property_is_not_hidden():
    class Faulty(Unit):
        size = property(lambda self: self.misspelt)

    with pytest.raises(AttributeError, match="misspelt"):
        _ = Faulty(None).size


def test_restore_fills_the_arrays_of_the_state():
    unit, weights = Unit(None), Array(np.zeros(2))
    unit.state = lambda: {"weights": weights}
    unit.restore({"weights": np.array([1.0, 2.0])})
    for state, message in [({}, "has no weights"), ({"weights": np.ones(3)}, r"\(3,\) was saved")]:
        with pytest.raises(JariloValueError, match=message):
            unit.restore(state)
    assert weights.numpy().tolist() == [1, 2]
