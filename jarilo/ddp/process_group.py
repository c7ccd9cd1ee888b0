"""A process group of PyTorch, with the collectives of a Group that the hook's routes use."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import distributed

from jarilo.cluster import RankError
from jarilo.cluster.transport import as_bytes


class _Transfer(NamedTuple):
    work: Any
    conclude: Callable[[], Any]

    def wait(self) -> Any:
        self.work.wait()
        return self.conclude()


class TorchGroup:
    """Arrays travel by way of `device`, since NCCL takes no tensors of the host."""

    def __init__(self, group: Any, device: Any) -> None:
        self._group, self._device = group, device
        self.rank, self.size = distributed.get_rank(group), distributed.get_world_size(group)

    def allreduce(self, array: NDArray[Any]) -> _Transfer:
        host = torch.from_numpy(array)
        total = host.to(self._device)
        work = distributed.all_reduce(total, group=self._group, async_op=True)
        return _Transfer(work, lambda: host.copy_(total))

    def allgather(self, message: NDArray[Any], into: Sequence[NDArray[Any]]) -> _Transfer:
        """PyTorch gathers tensors of one size: so the lengths go first, and then padded bytes."""
        own = torch.tensor([message.nbytes], device=self._device)
        gathered = [torch.empty_like(own) for _ in into]
        distributed.all_gather(gathered, own, group=self._group)
        lengths = [int(length) for length in gathered]
        padded = torch.zeros(max(lengths), dtype=torch.uint8, device=self._device)
        padded[: message.nbytes] = torch.from_numpy(as_bytes(message))
        arrivals = [torch.empty_like(padded) for _ in into]

        def conclude() -> list[int]:
            for rank, (place, length) in enumerate(zip(into, lengths, strict=True)):
                if length > place.nbytes:
                    raise RankError(f"rank {rank} has another codec: its message is too long")
                as_bytes(place)[:length] = arrivals[rank][:length].cpu().numpy()
            return lengths

        work = distributed.all_gather(arrivals, padded, group=self._group, async_op=True)
        return _Transfer(work, conclude)
