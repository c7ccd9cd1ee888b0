"""What the table's rows would build and launch on a GPU, found without building anything."""

import re
from functools import cache

import numpy as np

from jarilo.devices import KernelDevice
from jarilo.devices.device import Module, Traits
from tests.kernels.rows import ROWS


class Collector(KernelDevice):
    """Looks like an H100, runs nothing, and keeps the sources and the launches that it is given."""

    backend, name, source_folder, source_suffix = "cuda", "collector", "cuda", ".cu"
    traits = Traits("gpu", 132, 16, 32, 1024, 48 << 10, 80 << 30, float64=True)

    def __init__(self):
        super().__init__()
        self.sources, self.launched = [], set()

    def compile(self, source):
        self.sources.append(source)
        return _Module(source.title, self.launched)

    def allocate(self, nbytes):
        return np.zeros(nbytes, np.uint8)

    def upload(self, target, values):
        target.buffer[target.offset :][: values.size] = values

    def download(self, source, values):
        values[:] = source.buffer[source.offset :][: values.size]

    def sync(self):
        pass


class _Module(Module):
    def __init__(self, title, launched):
        self._title, self._launched = title, launched

    def max_lanes(self):
        return Collector.traits.max_lanes

    def bind(self, kernel, *_):
        return lambda: self._launched.add((self._title, kernel))


@cache
def collected(name):
    ROWS[name].results(gpu := Collector(), ROWS[name].dtypes[0])
    return gpu


def switches(source):
    """Each define that an #if asks about, and whether it is 0."""
    asked = re.findall(r"\w+", " ".join(re.findall(r"^#(?:el)?if.*", source.text, re.MULTILINE)))
    defines = re.findall(r"^#define (\w+) (.*)", source.text, re.MULTILINE)
    return {(source.title, name, value == "0") for name, value in defines if name in asked}


@cache
def covering_rows():
    """The names of rows that between them launch every kernel, and set every switch each way."""
    chosen, seen = [], set()
    for name in sorted(ROWS, key=lambda name: not ROWS[name].primary):
        gpu = collected(name)
        code = gpu.launched.union(*map(switches, gpu.sources))
        if code - seen:
            chosen.append(name)
        seen |= code
    return chosen
