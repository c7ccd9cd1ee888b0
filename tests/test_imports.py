"""`import jarilo` and every `--help` load next to nothing."""

import pytest

import jarilo
from jarilo.cli import commands, flags
from jarilo.devices.backends import BACKENDS
from jarilo.devices.device import KERNEL_SHAPES
from jarilo.workflows import settings
from jarilo.workflows.comparison.runner import DEFAULT_SEEDS
from tests.devices import processes


def test_the_package_and_its_help_need_no_numpy():
    script = """
        import contextlib, sys

        def loaded():
            return sorted(x for x in sys.modules if x.startswith(("jarilo.", "numpy", "rich")))

        import jarilo
        assert loaded() == []
        from jarilo.cli import COMMANDS, main
        for words in [[], *([name] for name in COMMANDS)]:
            with contextlib.suppress(SystemExit):
                main([*words, "--help"])
        print(*loaded())
        print(jarilo.units.Conv.__name__)
    """
    output = processes.run(script)
    assert output.count("usage: ") == 1 + len(commands.COMMANDS)
    assert output.splitlines()[-2:] == [
        "jarilo.cli jarilo.cli.commands jarilo.cli.flags jarilo.cli.samples jarilo.errors",
        "Conv",
    ]


@pytest.mark.parametrize(
    ("spelt_out", "original"),
    [
        (flags.OPTIMIZERS, settings.OPTIMIZERS),
        (flags.FEEDBACKS, settings.FEEDBACKS),
        (flags.COLLECTIVES, settings.COLLECTIVES),
        (flags.COMPRESSOR_OPTIONS, settings.COMPRESSOR_OPTIONS),
        (commands.BACKENDS, BACKENDS),
        (commands.KERNEL_SHAPES, KERNEL_SHAPES),
        ([commands.DEFAULT_SEEDS], [DEFAULT_SEEDS]),
    ],
)
def test_the_command_line_offers_the_packages_own_choices(spelt_out, original):
    assert list(spelt_out) == list(original)


def test_every_public_name_is_found_and_no_other():
    assert [getattr(jarilo, name).__name__ for name in jarilo.__all__] == jarilo.__all__
    with pytest.raises(AttributeError, match="no attribute 'Conv'"):
        jarilo.Conv  # noqa: B018
