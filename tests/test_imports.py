"""`import jarilo` and `jarilo --help` load next to nothing."""

import pytest

import jarilo
from tests.devices import processes


def test_the_package_and_its_help_need_no_numpy():
    script = """
        import contextlib, sys

        def loaded():
            return sorted(x for x in sys.modules if x.startswith(("jarilo.", "numpy", "rich")))

        import jarilo
        assert loaded() == []
        from jarilo.cli import main
        with contextlib.suppress(SystemExit):
            main(["--help"])
        print(*loaded())
        print(jarilo.units.Conv.__name__)
    """
    output = processes.run(script)
    assert output.startswith("usage: ")
    assert output.splitlines()[-2:] == ["jarilo.cli jarilo.errors", "Conv"]


@pytest.mark.parametrize(
    ("command", "spared"),
    [("train", "jarilo.interop"), ("predict", "jarilo.report"), ("devices", "jarilo.units")],
)
def test_a_command_starts_without_what_it_may_never_need(command, spared):
    script = f"""
        import sys, jarilo.cli.running, jarilo.cli.{command}
        print(*sys.modules)
    """
    libraries = {"PIL", "filelock", "matplotlib", "pooch", "psutil", "pyarrow", "rich"}
    assert {spared, *libraries}.isdisjoint(processes.run(script).split())


def test_every_public_name_is_found_and_no_other():
    assert [getattr(jarilo, name).__name__ for name in jarilo.__all__] == jarilo.__all__
    with pytest.raises(AttributeError, match="no attribute 'Conv'"):
        jarilo.Conv  # noqa: B018
