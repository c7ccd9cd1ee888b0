"""LANS, LAMB and AdamW on `masked`, each at its best rate, with two batches and equal tokens."""

import argparse
import math
import runpy
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jarilo import JariloError, open_device
from jarilo.cli.workflow_file import SAMPLES
from jarilo.data import Dataset, Split, Tokenizer
from jarilo.errors import DivergenceError

TEXTS = Path("/usr/share/doc/python3.11/html/_sources")
NET = {"width": 64, "depth": 2, "heads": 2}
CORPUS = {"vocabulary": 1024, "context": 32, "test": 0.03}
MINIBATCH = 32
# Where the search for each rate begins, at the small batch and at the large one.
FIRST_RATES = {"lans": (0.02, 0.02), "lamb": (0.02, 0.02), "adamw": (0.004, 0.016)}
_MOST_RATES = 8


def search(loss_at: Callable[[float], float], first: float) -> dict[float, float]:
    """The losses at rates a factor of two apart, until the best has a neighbour on each side."""
    losses = {rate: loss_at(rate) for rate in (first, 2 * first)}
    while len(losses) < _MOST_RATES:
        best = min(sorted(losses), key=losses.__getitem__)
        if not (missing := [rate for rate in (best / 2, 2 * best) if rate not in losses]):
            return dict(sorted(losses.items()))
        losses[missing[0]] = loss_at(missing[0])
    raise JariloError(f"there is no best rate among {losses}")


def unigram_loss(data: Dataset, tokenizer: Tokenizer) -> float:
    """That of guessing held-out tokens by their shares in training."""
    splits = (np.asarray(split.inputs) for split in data.splits.values())
    train, held = (ids[~np.isin(ids, [-1, *tokenizer.special_ids])] for ids in splits)
    counts = np.bincount(train, minlength=tokenizer.size) + 1
    return float(-np.log(counts / counts.sum())[held].mean())


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large_batches", description=__doc__)
    parser.add_argument("--texts", type=Path, default=TEXTS, help="a folder of .txt files")
    parser.add_argument("--contexts", type=int, default=40960, help="that each run trains on")
    parser.add_argument("--batches", type=int, nargs=2, default=[32, 256])
    parser.add_argument("--optimizers", nargs="+", choices=FIRST_RATES, default=[*FIRST_RATES])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backend")
    options = parser.parse_args(arguments)
    if any(batch < 1 or options.contexts % batch for batch in options.batches):
        parser.error("for equal tokens, each batch must divide --contexts")
    if not (files := sorted(options.texts.rglob("*.txt"))):
        parser.error(f"{options.texts} has no texts: install python3.11-doc, or give --texts")
    sample, device = runpy.run_path(str(SAMPLES / "masked.py")), open_device(options.backend)
    with tempfile.TemporaryDirectory() as folder:
        (text := Path(folder, "all.txt")).write_bytes(b"".join(x.read_bytes() for x in files))
        given = sample["workflow"](str(text), **NET, **CORPUS)
    whole = np.asarray(given.data.train.inputs)
    chosen = np.resize(np.random.default_rng(0).permutation(len(whole)), options.contexts)
    data = Dataset(Split(whole[chosen]), test=given.data.test)
    recipe = {name: getattr(given.defaults, name) for name in ("weights_decay", "schedule")}
    recipe |= {"seed": options.seed, "backend": device, "progress": False}

    def loss_at(optimizer: str, batch: int, rate: float) -> float:
        started, wf = time.perf_counter(), sample["bert"](given.tokenizer, **NET, **recipe)
        run: dict[str, Any] = {"steps": options.contexts // batch, "batch_size": batch, "lr": rate}
        try:
            wf.fit(data, optimizer=optimizer, accumulate=-(-batch // MINIBATCH), **run)
        except DivergenceError:
            wf.result = {"test_loss": math.inf}
        loss, seconds = float(wf.result["test_loss"]), time.perf_counter() - started
        print(f"{optimizer}, {batch}, {rate:g}: {loss:.3f} in {seconds:.0f} s", file=sys.stderr)
        return loss

    tokens, unigram = (
        options.contexts * CORPUS["context"],
        unigram_loss(given.data, given.tokenizer),
    )
    print(f"{tokens:,} tokens a run, on {device}. The unigram loss is {unigram:.2f}.\n")
    print("| Batch | Steps | Optimizer | Best rate | Held-out loss | At half the rate | At twice |")
    print("|--:|--:|---|--:|--:|--:|--:|")
    for place, batch in enumerate(options.batches):
        for optimizer in options.optimizers:
            losses = search(partial(loss_at, optimizer, batch), FIRST_RATES[optimizer][place])
            best = min(losses, key=losses.__getitem__)
            near = (f"{losses[best * factor]:.3f}" for factor in (1, 0.5, 2))
            cells = batch, f"{options.contexts // batch:,}", optimizer, f"{best:g}", *near
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
