"""Programs that were written against a release keep working."""

from tests import public_interface


def test_it_is_as_the_file_says():
    pinned = public_interface.FILE.read_text(encoding="utf-8")
    assert public_interface.description().splitlines() == pinned.splitlines(), (
        "If this only adds to the interface, run: python -m tests.public_interface"
    )
