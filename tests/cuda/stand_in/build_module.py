"""Make the host library that the stand-in driver loads in place of a cubin or of PTX.

    build_module.py IMAGE LIBRARY

The image's source is the .cu file beside its entry in Jarilo's cache. This runs once for each
program, so it imports little.
"""

import hashlib
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

FLAGS = [
    *("-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", "-pipe", "-w", "-fno-exceptions"),
    # Quick to compile, and fusing a * b + c as a GPU does.
    *("-O1", "-march=native", "-fexpensive-optimizations", "-ffp-contract=fast"),
    *("-fno-strict-aliasing", "-fno-math-errno", "-fno-asynchronous-unwind-tables"),
    *("-fsanitize=bounds,alignment,shift-exponent", "-fsanitize-undefined-trap-on-error"),
]
MAX_THREADS, MAX_SHARED_BYTES = 1024, 48 << 10


def source_of(image):
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jarilo")
    folder = Path(os.environ.get("JARILO_CACHE") or usual, "kernels")
    digest = hashlib.sha256(image).digest()
    for source in folder.glob("*.cu"):
        try:
            with source.with_suffix("").open("rb") as entry:
                if entry.read(len(digest)) == digest:
                    return source.read_text(encoding="utf-8")
        except FileNotFoundError:
            continue  # Another process is between writing the one and the other.
    sys.exit(f"stand-in: the image's source is not in {folder}")


def kernels_in(image):
    """The name of each extern "C" kernel, and the most threads that its block may have."""
    if image.startswith(b"\x7fELF"):
        found = {
            name.removeprefix(".nv.info."): launch_bound(contents)
            for name, contents in sections(image)
            if name.startswith(".nv.info.")
        }
    else:
        check_shared_memory(image.decode())
        entries = re.findall(r"\.entry (\w+)\([^)]*\)\s*(?:\.maxntid (\d+))?", image.decode())
        found = {name: int(bound or MAX_THREADS) for name, bound in entries}
    return {name: bound for name, bound in found.items() if not name.startswith("_")}


def check_shared_memory(ptx):
    """A cubin has been through the assembler, which refuses the same."""
    arrays = re.findall(r"\.shared \.align \d+ \.b8 (\S+)\[(\d+)\]", ptx)
    for kernel in ptx.split(".entry ")[1:]:
        if sum(int(size) for name, size in arrays if name in kernel) > MAX_SHARED_BYTES:
            sys.exit(f"stand-in: kernel {kernel.partition('(')[0]} has too much shared memory")


def sections(elf):
    start, size, count, names_index = struct.unpack_from("<Q10xHHH", elf, 0x28)
    headers = [struct.unpack_from("<I20xQQ", elf, start + index * size) for index in range(count)]
    names = elf[headers[names_index][1] :]
    for name, offset, length in headers:
        yield names[name : names.index(0, name)].decode(), elf[offset : offset + length]


def launch_bound(attributes):
    # The record EIATTR_MAX_THREADS: its format, its number, its 12 bytes of length, and x, y, z.
    found = re.search(rb"\x04\x05\x0c\x00(....)\x01\0\0\0\x01\0\0\0", attributes, re.DOTALL)
    return int.from_bytes(found[1], "little") if found else MAX_THREADS


def build(image, library):
    text = source_of(image)
    for name, bound in kernels_in(image).items():
        text += (
            f'extern "C" __attribute__((visibility("default"))) const stand_in::Entry '
            f"stand_in_entry_{name} = stand_in::Caller<{name}>::entry({bound});\n"
        )
    partial = library.with_suffix(f".{os.getpid()}.partial")
    command = ["g++", *FLAGS, "-include", Path(__file__).with_name("cuda_on_host.h"), "-xc++", "-"]
    command += [
        "-xnone",
        "-nodefaultlibs",
        library.with_name("libcuda.so.1"),
        "-lm",
        "-lgcc",
        "-lc",
    ]
    if subprocess.run([*command, "-o", partial], input=text.encode()).returncode:
        sys.exit("stand-in: cuda_on_host.h may lack something that this program uses")
    partial.replace(library)


if __name__ == "__main__":
    build(Path(sys.argv[1]).read_bytes(), Path(sys.argv[2]))
