"""A short form of the header that PoCL puts before every program.

Parsing its 13,000 declarations takes longer than parsing a kernel. So a program brings those that
it may use, with all their overloads, and `SKIP_WHOLE` makes the compiler pass over the rest.
"""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from jarilo.devices.source import without_comments

SKIP_WHOLE = "-D_OPENCL_H_"  # The header's include guard.

_ONE_LINE = re.compile(r"\w[\w ]*\b__ovld\b[\w *]*?(\w+) ?\([^()]*\);")
# Macros paste such names together: convert_ float 8 _sat, vload 8, vstore_half 8 _rte.
_PASTED = re.compile(r"(convert_|v(?:load|store)(?:a?_half)?)[a-z]*\d*(\w*)")


def declarations_for(text: str) -> str:
    """What the program `text` needs of the header, or nothing if that cannot be found."""
    if not (lines := _header()):
        return ""
    words = {"", *re.findall(r"\w+", without_comments(text))}
    kept = (line for line, name, parts in lines if name in words or parts <= words)
    return "\n".join(["#undef _OPENCL_H_", *kept, ""])


@cache
def _header() -> list[tuple[str, str, frozenset[str]]]:
    """Each line with the function that it declares, if any, and the parts of that one's name."""
    lines = []
    for line in filter(None, map(str.strip, without_comments(_read()).splitlines())):
        name = found[1] if (found := _ONE_LINE.fullmatch(line)) else ""
        parts = frozenset(pasted.groups() if (pasted := _PASTED.fullmatch(name)) else [name])
        if not line.startswith("#include"):  # PoCL has included that file already.
            lines.append((line, name, parts))
    return lines


def _read() -> str:
    """The header lies near PoCL's library, and Linux tells where this process has that from."""
    with suppress(OSError, UnicodeError):
        library = re.search(r"/.*/libpocl\.so", Path("/proc/self/maps").read_text("utf-8"))
        for prefix in Path(library[0]).parents if library else ():
            if (header := prefix / "share/pocl/include/opencl-c.h").is_file():
                return header.read_text("utf-8")
    return ""
