"""Names of columns, categories and classes, as people spell them."""

import unicodedata
from collections.abc import Iterable

_MOST_LISTED = 12


def folded(name: str, *, keep_case: bool = False) -> str:
    """What all spellings of a name share, whatever their case, spacing and Unicode form."""
    name = " ".join(unicodedata.normalize("NFKC", name).split())
    return name if keep_case else name.casefold()


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted so that letter case does not change the order."""
    return sorted(names, key=lambda name: (folded(name), name))


def listed(items: Iterable[object]) -> str:
    """The first few, for a message."""
    items = list(items)
    more = f" and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(map(str, items[:_MOST_LISTED])) + more


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"
