"""What the report runs on the devices that it has found, in which order, and for how long."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from benchmarks.gpu_report.parts import Part, Row
from jarilo.devices.opencl.runtime import NVIDIA_LIBRARY, is_nvidia_unregistered

# Seconds for the parts, and the parts, which run together. A timing always runs alone.
Stage = tuple[float, list[Part]]

# This covers the budgets of the checks and the training steps. Later stages get what is left.
TOTAL_SECONDS = 460
SURVEY_SECONDS = 40


def task(title: str, *arguments: str, obstacle: str | None = None) -> Part:
    command = [sys.executable, "-m", "benchmarks.gpu_report.tasks", *arguments]
    return Part(title, command, obstacle)


def surveys() -> list[Part]:
    opencl = replace(task("Listing OpenCL devices", "survey", "ocl"), variables=_opencl_variables())
    smi = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
    return [
        task("Listing CUDA devices", "survey", "cuda"),
        opencl,
        Part("NVIDIA driver", smi, None if shutil.which(smi[0]) else "there is no nvidia-smi"),
    ]


def choose(devices: Sequence[Row], backend: str, *, rehearsal: bool) -> str:
    """The address of the backend's best GPU, or "". A rehearsal takes any device that works."""
    for device in devices:
        is_fit = not device["Problem"] and (rehearsal or "GPU" in device["Kind"])
        if is_fit and device["Address"].startswith(backend):
            return device["Address"]
    return ""


def stages(cuda: str, opencl: str, *, rehearsal: bool) -> Iterator[Stage]:
    small = ["--rehearse"] if rehearsal else []
    no_cuda = None if cuda else "no CUDA device works"

    def on_cuda(title: str, name: str, *more: str, needs: str | None = None) -> Part:
        obstacle = no_cuda or _missing(needs)
        return task(f"CUDA: {title}", name, cuda, *more, *small, obstacle=obstacle)

    def on_opencl(title: str, name: str) -> Part:
        obstacle = None if opencl else "no OpenCL GPU works"
        part = task(f"OpenCL: {title}", name, opencl, *small, obstacle=obstacle)
        return replace(part, variables=_opencl_variables())

    def on_pytorch(title: str, name: str) -> Part:
        if rehearsal:
            obstacle = "they need a GPU" if name == "pytorch_graphs" else _missing("torch")
            return task(f"PyTorch: {title}", name, "cpu", *small, obstacle=obstacle)
        part = task(f"PyTorch: {title}", name, cuda, obstacle=no_cuda or _missing("torch"))
        return replace(part, refusal="this PyTorch cannot use CUDA")

    units = ("tests/ops", "tests/units", "tests/compression", "tests/graph")
    checks = [
        on_cuda("the table of cases", "table"),
        on_cuda("tests of the backend", "tests", "tests/cuda", needs="pytest"),
        on_cuda("tests of the units", "tests", *units, needs="pytest"),
        _sanitized("memcheck", on_cuda("memcheck", "own_kernels")),
        _sanitized("racecheck", on_cuda("racecheck", "own_kernels")),
        on_opencl("the table of cases", "table"),
    ]
    yield 160, checks
    yield 90, [on_cuda("training steps", "steps")]
    yield 50, [on_pytorch("eager steps", "pytorch_eager")]
    yield 40, [on_pytorch("steps as CUDA graphs", "pytorch_graphs")]
    yield 70, [on_opencl("training steps", "steps")]
    yield 50, [on_cuda("LANS and top-k", "lans_and_topk")]
    yield 50, [on_opencl("LANS and top-k", "lans_and_topk")]
    yield 40, [on_cuda("each kernel", "kernels")]
    yield 30, [on_opencl("each kernel", "kernels")]


def chosen(part: Part, only: str) -> Part:
    is_wanted = only.lower() in part.name.lower()
    return part if is_wanted else replace(part, obstacle=f"only {only!r} was asked for")


def _missing(package: str | None) -> str | None:
    return f"{package} is not installed" if package and not find_spec(package) else None


def _sanitized(tool: str, part: Part) -> Part:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "bin")
    found = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if found is None:
        return replace(part, obstacle=part.obstacle or "there is no compute-sanitizer")
    # Jarilo checks each call's status itself, and expects some calls to fail.
    options = ["--error-exitcode", "1", "--report-api-errors", "no", "--print-limit", "20"]
    command = [found, "--tool", tool, *options, *part.command]
    return replace(part, command=command, refusal="Device not supported")


def _opencl_variables() -> dict[str, str]:
    return {"OCL_ICD_VENDORS": NVIDIA_LIBRARY} if is_nvidia_unregistered() else {}
