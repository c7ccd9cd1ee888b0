"""Jarilo's codecs as a communication hook of PyTorch's DistributedDataParallel.

torchrun --nproc-per-node 2 ddp_hook.py 'topk(0.01)'
"""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn

from jarilo.compression import Codec
from jarilo.data import fashion_mnist


class CodecState:
    """One rank's codecs and residuals. Each rank must save its own `state_dict`.

    They belong to parameters and not to buckets, which DDP rearranges after the first step.
    """

    def __init__(self, net: nn.Module, spec: str) -> None:
        self.places = {parameter: place for place, parameter in enumerate(net.parameters())}
        self.codecs = [Codec(spec) for _ in self.places]
        self.residuals = [torch.zeros(x.shape, dtype=x.dtype) for x in self.places]
        self.step, self.bytes_sent = 0, 0

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "residuals": [x.clone() for x in self.residuals]}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.step = saved["step"]
        for residual, values in zip(self.residuals, saved["residuals"], strict=True):
            residual.copy_(values)


def codec_hook(state: CodecState, bucket: distributed.GradBucket) -> torch.futures.Future[Tensor]:
    """Gathers all ranks' messages and averages them, with error feedback for a biased codec."""
    rank, ranks, buffer = distributed.get_rank(), distributed.get_world_size(), bucket.buffer()
    places, gradients = [state.places[x] for x in bucket.parameters()], bucket.gradients()
    corrected, messages = [], []
    for place, gradient in zip(places, gradients, strict=True):
        seed = (state.step * len(state.places) + place) * ranks + rank
        corrected.append(gradient.cpu() + state.residuals[place])
        messages.append(state.codecs[place].encode(corrected[-1].numpy(), seed))
    state.step += bucket.is_last()

    # Lengths may differ between ranks, and all_gather takes tensors of one size.
    own = torch.tensor(list(map(len, messages)), device=buffer.device)
    lengths = [torch.empty_like(own) for _ in range(ranks)]
    distributed.all_gather(lengths, own)
    longest = max(int(each.sum()) for each in lengths)
    padded = bytearray(b"".join(messages).ljust(longest, b"\0"))
    outgoing = torch.frombuffer(padded, dtype=torch.uint8).to(buffer.device)
    arrivals = [torch.empty_like(outgoing) for _ in range(ranks)]
    state.bytes_sent += longest

    def average(gathered: torch.futures.Future[Any]) -> Tensor:
        gathered.wait()
        parts = [
            np.split(arrival.cpu().numpy(), np.cumsum(each.tolist()))
            for arrival, each in zip(arrivals, lengths, strict=True)
        ]
        for index, place in enumerate(places):
            codec = state.codecs[place]
            decoded = [torch.from_numpy(codec.decode(part[index].tobytes())) for part in parts]
            mean = torch.stack(decoded).mean(0)
            gradients[index].copy_(mean)
            if codec.is_biased and mean.isfinite().all():
                state.residuals[place] = corrected[index] - decoded[rank]
        return buffer

    return distributed.all_gather(arrivals, outgoing, async_op=True).get_future().then(average)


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
        print(f"loss {loss.item():.3f}, {state.bytes_sent / state.step:,.0f} bytes a step")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
