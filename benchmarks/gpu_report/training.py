"""The samples' training steps on synthetic pictures: Jarilo's, PyTorch's, and kernel by kernel."""

import runpy
import statistics
import struct
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.gpu_report.document import STEPS
from benchmarks.gpu_report.parts import emit
from jarilo import Device, StandardWorkflow
from jarilo.cli.workflow_file import SAMPLES
from jarilo.data import Dataset, Split
from jarilo.data.fashion import FILES
from jarilo.devices.backends import construct
from jarilo.profiling.recorder import VENDOR
from jarilo.units.control.stopwatch import WARMUP_STEPS


@dataclass(frozen=True)
class Scale:
    samples: tuple[str, ...]
    batch_size: int
    steps: int  # that are timed in a round
    rounds: int


FULL = Scale(("fashion_mlp", "fashion_cnn", "fashion_autoencoder"), 128, steps=200, rounds=3)
TINY = Scale(("fashion_autoencoder",), 1, steps=1, rounds=1)


@dataclass(frozen=True)
class Contender:
    name: str
    options: dict[str, bool] = field(default_factory=dict)  # of the device
    compress: str | None = None


ON_OPENCL = [Contender("Jarilo OpenCL"), Contender("Jarilo OpenCL, topk(0.01)", {}, "topk(0.01)")]
ON_CUDA = [
    Contender("Jarilo CUDA"),
    Contender("Jarilo CUDA", {"tf32": True}),
    Contender("Jarilo CUDA, no replay", {"replay": False}),
    Contender("Jarilo CUDA, no cuBLAS", {"vendor_libraries": False}),
    Contender("Jarilo CUDA, neither", {"replay": False, "vendor_libraries": False}),
    Contender("Jarilo CUDA, topk(0.01)", {}, "topk(0.01)"),
]


@cache
def pictures(scale: Scale) -> Split:
    """One epoch for a round. Each picture is its class's pattern under noise, so nets can learn."""
    random, count = np.random.default_rng(0), scale.batch_size * (WARMUP_STEPS + scale.steps)
    labels = (np.arange(count) % 10).astype(np.uint8)
    patterns = random.integers(0, 64, (10, 28, 28, 1), np.uint8)
    return Split(patterns[labels] + random.integers(0, 192, (count, 28, 28, 1), np.uint8), labels)


def sample_workflow(sample: str, scale: Scale) -> StandardWorkflow:
    """A sample as it is shipped. It reads its data from files, so they are written for it."""
    split = pictures(scale)
    train = split.inputs[..., 0], split.targets
    with tempfile.TemporaryDirectory() as folder:
        for name, values in zip(FILES, [*train, *(part[:1] for part in train)], strict=True):
            header = struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape)
            Path(folder, name).write_bytes(header + values.tobytes())
        return runpy.run_path(str(SAMPLES / f"{sample}.py"))["workflow"](folder)


def time_jarilo(address: str, scale: Scale) -> None:
    for contender in ON_CUDA if address.startswith("cuda") else ON_OPENCL:
        device = construct(address, **contender.options)
        for sample in scale.samples:
            workflow, results = sample_workflow(sample, scale), []
            for _ in range(scale.rounds):
                _fit(workflow, device, scale, compress=contender.compress)
                results.append(workflow.result)
            times = [result["step_ms"] for result in results]
            _emit_step(sample, device.tf32, contender.name, times, results[0]["train_loss"])


def time_kernels(address: str, scale: Scale) -> None:
    """The profile of a training step."""
    devices = {address: construct(address)}
    if address.startswith("cuda"):
        devices[f"{address}, no cuBLAS"] = construct(address, vendor_libraries=False)
    for sample in scale.samples:
        for title, device in devices.items():
            workflow = sample_workflow(sample, scale)
            with tempfile.TemporaryDirectory() as folder:
                _fit(workflow, device, scale, profile=True, out=folder)
            (step,) = workflow.profile.workers[0].phases
            kernels = [(unit, kernel) for unit in step.units for kernel in unit.kernels]
            total = sum(kernel.ms for _, kernel in kernels)
            for unit, kernel in kernels:
                figures = {"µs": f"{1000 * kernel.ms:.1f}", "Share": f"{kernel.ms / total:.0%}"}
                row = {"Unit": unit.name, "Kernel": f"{kernel.program}: {kernel.name}", **figures}
                emit(f"Kernels of {sample}, {title}", row)
            if all(kernel.program != VENDOR for _, kernel in kernels):
                break  # Without cuBLAS it would be the same.


def time_pytorch(address: str, scale: Scale, *, graphed: bool) -> None:
    import torch

    from benchmarks import twins

    if address != "cpu":
        if not torch.cuda.is_available():
            raise SystemExit("this PyTorch cannot use CUDA")
        torch.cuda.set_device(address)
    wait = torch.cpu.synchronize if address == "cpu" else torch.cuda.synchronize
    torch.backends.cudnn.benchmark = True
    for tf32, sample, channels_last in product((False, True), scale.samples, (False, True)):
        if channels_last and sample == "fashion_mlp":
            continue
        # By default PyTorch would round the factors of convolutions, but not those of products.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
        style = {"channels_last": channels_last, "graphed": graphed}
        step = twins.training_step(sample, pictures(scale), scale.batch_size, address, **style)
        # A graph that draws the same batch and updates nothing would be fast too.
        if len({step().item() for _ in range(WARMUP_STEPS)}) == 1:
            raise SystemExit(f"PyTorch's loss on {sample} never changes")
        times = [_milliseconds(step, wait, scale.steps) for _ in range(scale.rounds)]
        name = f"PyTorch {'graph' if graphed else 'eager'}{', channels-last' * channels_last}"
        _emit_step(sample, tf32, name, times, "")


def _fit(workflow: StandardWorkflow, device: Device, scale: Scale, **settings: object) -> None:
    settings |= {"batch_size": scale.batch_size, "progress": False}
    workflow.fit(Dataset(workflow.data.train), epochs=1, backend=device, **settings)


def _milliseconds(step: Callable[[], object], wait: Callable[[], None], steps: int) -> float:
    wait()
    started = time.perf_counter()
    for _ in range(steps):
        step()
    wait()
    return 1000 * (time.perf_counter() - started) / steps


def _emit_step(
    sample: str, tf32: bool, contender: str, times: Sequence[float], loss: float | str
) -> None:
    row = {"Sample": sample, "Precision": "TF32" if tf32 else "float32", "Contender": contender}
    emit(STEPS, {**row, "Loss": loss, "Best ms": min(times), "Median ms": statistics.median(times)})
