"""Times a training step of ResNet-18: built from Jarilo's layers, and imported from PyTorch."""

import argparse
import statistics
import tempfile
import time
import warnings
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from benchmarks import machine, nets, twins
from benchmarks.training_step.pacer import Pacer
from jarilo import StandardWorkflow, from_onnx

_WARMUP_STEPS = 2


def imported(net: str, *, folded: bool) -> StandardWorkflow:
    """By default the exporters fold each BatchNorm into its convolution."""
    torch.manual_seed(0)
    twin, example = twins.TWINS[net]().eval(), torch.zeros(1, 3, *[nets.NETS[net].size] * 2)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        file = Path(folder, "net.onnx")
        torch.onnx.export(twin, (example,), file, dynamo=False, do_constant_folding=folded)
        return from_onnx(file, normalization="standard")


def step_times(workflow: StandardWorkflow, net: str, backend: str, steps: int) -> list[float]:
    """In ms. An imported net gets its images with their channels first, and turns them itself."""
    train, batch_size, marks = nets.pictures(net), nets.NETS[net].batch_size, list[float]()
    images = np.asarray(train.inputs)
    images = images if images.shape[1:] == workflow.input.shape else images.transpose(0, 3, 1, 2)
    Pacer(workflow, lambda: marks.append(time.perf_counter()), first=_WARMUP_STEPS, every=1)
    length = {"steps": _WARMUP_STEPS + steps + 1, "batch_size": batch_size}
    workflow.fit(images, train.targets, **length, lr=0.001, backend=backend, progress=False)
    return [1000 * (end - start) for start, end in pairwise(marks[: steps + 1])]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.imported_resnet", description=__doc__
    )
    parser.add_argument(
        "--net", default="resnet18", choices=[x for x, y in nets.NETS.items() if y.wire]
    )
    parser.add_argument("--steps", type=int, default=7)
    parser.add_argument("--backend", help="by default OpenCL on the CPU")
    options = parser.parse_args(arguments)
    backend = options.backend or machine.cpu_backend()
    print("| Net | ms, the best / the median |\n|---|--:|")
    for title, make in {
        "Built in Jarilo": nets.workflow,
        "Imported, with BatchNorm": lambda net: imported(net, folded=False),
        "Imported, with BatchNorm folded": lambda net: imported(net, folded=True),
    }.items():
        times = step_times(make(options.net), options.net, backend, options.steps)
        print(f"| {title} | {min(times):.4g} / {statistics.median(times):.4g} |", flush=True)


if __name__ == "__main__":
    main()
