"""One rank of a race. Rank 0 prints a JSON line for each contender."""

import argparse
import json
import runpy
import time
from collections.abc import Callable

from benchmarks.machine import cpu_backend
from benchmarks.slow_link.link import bytes_carried
from jarilo.cli.workflow_file import SAMPLES
from jarilo.cluster import job
from jarilo.data import Dataset, fashion_mnist
from jarilo.units.control.stopwatch import WARMUP_STEPS

SAMPLE, BATCH_SIZE = "fashion_cnn", 128
CODECS = ("none", "fp16", "topk(0.01)", "powersgd(4)", "uniform(4)")
HOOKS = ("dense", "fp16", "PowerSGD")
# DDP's default first bucket overlaps the backward pass; a single one saves round trips.
# Each style has its bucket's megabytes, and whether torch.compile is used.
STYLES = {
    "default buckets": (None, False),
    "one bucket": (100, False),
    "one bucket, compiled": (100, True),
}
# These take many times as long on a slow link, and vary less.
_HEAVY = ("none", "dense", "fp16")


def steps_for(name: str, steps: int) -> int:
    return max(steps // 5, 1) if name in _HEAVY else steps


def say(**figures: object) -> None:
    print(json.dumps(figures), flush=True)


def jarilo_rank(codecs: list[str], steps: int) -> None:
    group = job.join()
    make = runpy.run_path(str(SAMPLES / f"{SAMPLE}.py"))["workflow"]
    for codec in codecs:
        workflow, count = make(), WARMUP_STEPS + steps_for(codec, steps)
        data = Dataset(workflow.data.train)  # With no test set, a fit is training alone.
        group.share(None)
        carried, handed = bytes_carried(), group.bytes_sent
        workflow.fit(data, steps=count, compress=codec, backend=cpu_backend(), progress=False)
        group.share(None)
        if group.rank == 0:
            say(
                name=f"Jarilo, {'dense' if codec == 'none' else codec}",
                step_ms=workflow.result["step_ms"],
                reported=workflow.result["bytes_per_step"],
                handed=(group.bytes_sent - handed) / count,
                carried=(bytes_carried() - carried) / count,
                steps=count,
            )


def pytorch_rank(hooks: list[str], steps: int, *, may_compile: bool) -> None:
    import torch
    from torch import distributed

    torch.set_num_threads(1)
    distributed.init_process_group("gloo")
    for hook in hooks:
        for style, (megabytes, compiled) in STYLES.items():
            if compiled and not may_compile:
                continue
            if hook == "PowerSGD" and megabytes is None:
                continue  # With several buckets, its allreduces get out of order on gloo.
            step, count = _ddp_step(hook, megabytes, compiled), steps_for(hook, steps)
            for _ in range(WARMUP_STEPS):
                step()
            carried = bytes_carried()
            distributed.barrier()
            started = time.perf_counter()
            for _ in range(count):
                step()
            step_ms = 1000 * (time.perf_counter() - started) / count
            if distributed.get_rank() == 0:
                carried = (bytes_carried() - carried) / count
                say(name=f"DDP, {hook}", style=style, step_ms=step_ms, carried=carried)
    distributed.destroy_process_group()


def _ddp_step(hook: str, bucket_megabytes: int | None, compiled: bool) -> Callable[[], None]:
    """Channels-last, with fused AdamW, on data that are standardized beforehand."""
    import torch
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

    from benchmarks.twins import TWINS

    torch.manual_seed(torch.distributed.get_rank())
    net = TWINS[SAMPLE]().to(memory_format=torch.channels_last)
    net = torch.nn.parallel.DistributedDataParallel(
        torch.compile(net) if compiled else net,
        bucket_cap_mb=bucket_megabytes,
        gradient_as_bucket_view=True,
    )
    if hook == "fp16":
        net.register_comm_hook(None, default_hooks.fp16_compress_hook)
    elif hook == "PowerSGD":
        state = powerSGD_hook.PowerSGDState(
            None, matrix_approximation_rank=4, start_powerSGD_iter=2, orthogonalization_epsilon=1e-8
        )
        net.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    optimizer = torch.optim.AdamW(net.parameters(), lr=1e-3, fused=True)
    train = fashion_mnist().train
    images = torch.tensor(train.inputs, dtype=torch.float32).permute(0, 3, 1, 2)
    images = (images - images.mean()) / images.std()
    labels = torch.tensor(train.targets, dtype=torch.int64)

    def step() -> None:
        chosen = torch.randint(len(images), (BATCH_SIZE // 2,))
        batch = images.index_select(0, chosen).contiguous(memory_format=torch.channels_last)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(batch), labels[chosen]).backward()
        optimizer.step()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=("jarilo", "pytorch"))
    parser.add_argument("names", nargs="+")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--no-compile", action="store_true")
    options = parser.parse_args()
    if options.side == "jarilo":
        jarilo_rank(options.names, options.steps)
    else:
        pytorch_rank(options.names, options.steps, may_compile=not options.no_compile)


if __name__ == "__main__":
    main()
