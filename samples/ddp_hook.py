"""A net of PyTorch that trains under DistributedDataParallel, with one of Jarilo's codecs.

torchrun --nproc-per-node 2 ddp_hook.py 'topk(0.01)'
"""

import sys

import numpy as np
import torch
from torch import distributed, nn

from jarilo.data import fashion_mnist
from jarilo.ddp import CodecState, codec_hook


def main(spec: str = "topk(0.01)", data: str | None = None) -> None:
    distributed.init_process_group("gloo")
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    train = fashion_mnist(data).train
    images = torch.tensor(np.asarray(train.inputs)).flatten(1) / 255
    labels = torch.tensor(train.targets, dtype=torch.int64)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = torch.optim.AdamW(net.parameters())

    model, state = nn.parallel.DistributedDataParallel(net), CodecState(net, spec)
    model.register_comm_hook(state, codec_hook)

    for batch in torch.randperm(len(images)).split(128):
        chosen = batch[rank::ranks]
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images[chosen]), labels[chosen])
        loss.backward()
        optimizer.step()
    if rank == 0:
        print(f"loss {loss.item():.3f}, {state.bytes_per_step:,.0f} bytes a step")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
