"""The steps of two pretrained transformers, for Jarilo and for `transformers` with PEFT."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

import jarilo
from jarilo.data import Dataset, Split

# The variable that names Banking77's train.csv, or any table of texts and then their classes.
TEXTS = "JARILO_BENCHMARK_TEXTS"
_CONTEXT = 256


@dataclass(frozen=True)
class Job:
    model: str
    batch_size: int
    steps: int  # of a round
    lora: int = 0  # with a rank it learns the next token, and otherwise the texts' classes


JOBS = {
    "minilm": Job("sentence-transformers/all-MiniLM-L6-v2", 32, 20),
    "smollm2_lora": Job("HuggingFaceTB/SmolLM2-135M", 4, 1, lora=8),
}


def samples(job: Job) -> tuple[NDArray[np.int32], NDArray[Any] | None]:
    """Ids with -1 for padding, and classes. A language model's time does not depend on its ids."""
    if job.lora:
        return np.random.default_rng(0).integers(0, 49152, (64, _CONTEXT), np.int32), None
    import pyarrow.csv
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(job.model, "tokenizer.json"))
    tokenizer.enable_padding(pad_id=0)
    table = pyarrow.csv.read_csv(
        os.environ[TEXTS], None, pyarrow.csv.ParseOptions(newlines_in_values=True)
    )
    encoded = tokenizer.encode_batch(table[0].to_pylist())
    ids = np.where([x.attention_mask for x in encoded], [x.ids for x in encoded], -1)
    return ids.astype(np.int32), np.unique(table[1].to_pylist(), return_inverse=True)[1]


def workflow(job: Job) -> tuple[jarilo.StandardWorkflow, Dataset]:
    ids, labels = samples(job)
    head = None if labels is None else int(labels.max()) + 1
    return jarilo.from_pretrained(job.model, head=head, lora=job.lora), Dataset(Split(ids, labels))


def training_step(
    job: Job, *, compiled: bool = False, autocast: bool = False, **_: bool
) -> Callable[[], object]:
    """With fused AdamW. Texts are sorted by length, and each round has the same spread of them."""
    import peft
    import torch
    import transformers

    ids, labels = samples(job)
    order = np.argsort((ids >= 0).sum(1), kind="stable")
    starts = (np.arange(job.steps) + 0.5) / job.steps * (len(ids) - job.batch_size)
    batches = []
    for rows in (order[start : start + job.batch_size] for start in starts.astype(int)):
        batch = torch.tensor(ids[rows][:, (ids[rows] >= 0).any(0)]).long()
        inputs = {"input_ids": batch.clamp(0), "labels": batch, "use_cache": False}
        if labels is not None:
            inputs |= {"attention_mask": batch >= 0, "labels": torch.tensor(labels[rows])}
        batches.append(inputs)

    net: Any
    if labels is None:
        net = transformers.AutoModelForCausalLM.from_pretrained(job.model, dtype=torch.float32)
        blocks, net = net.model.layers, peft.get_peft_model(net, peft.LoraConfig(r=job.lora))
    else:
        kind = transformers.AutoModelForSequenceClassification
        net = kind.from_pretrained(job.model, num_labels=int(labels.max()) + 1)
        blocks = net.base_model.encoder.layer
    for block in blocks if compiled else ():  # They share one compilation.
        block.compile(dynamic=labels is not None)
    trained = [x for x in net.train().parameters() if x.requires_grad]
    optimizer, turns = torch.optim.AdamW(trained, lr=1e-4, fused=True), cycle(batches)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=autocast):
            loss = net(**next(turns)).loss
        loss.backward()
        optimizer.step()

    return step
