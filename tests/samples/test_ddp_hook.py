"""The DDP hook, in two real processes. This file is also what each of them runs."""

import copy
import os
import subprocess
import sys
from pathlib import Path

from tests.cli.made_up import write_fashion
from tests.test_manual import examples


def test_two_processes(tmp_path):
    write_fashion(tmp_path, train=256, test=10)
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    ranks = [
        subprocess.Popen(
            [sys.executable, __file__, str(rank), tmp_path],
            env=environment | {"OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in (0, 1)
    ]
    try:
        printed = [rank.communicate(timeout=120)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    sent = int(printed[0].split()[2].replace(",", ""))
    assert 4 * 2035 < sent < 6 * 2035 and not printed[1]  # a hundredth of 203,530 values


def as_rank(rank, folder):
    import torch
    from torch import distributed, nn

    from samples import ddp_hook

    def train(net, spec, steps, saved=None):
        model = nn.parallel.DistributedDataParallel(net, bucket_cap_mb=1e-4)
        state = spec and ddp_hook.CodecState(net, spec)
        if spec:
            model.register_comm_hook(state, ddp_hook.codec_hook)
        if saved:
            state.load_state_dict(torch.load(saved, weights_only=True))
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for step in steps:
            optimizer.zero_grad()
            loss_of(model, step).backward()
            optimizer.step()
        return state

    def loss_of(model, step):
        inputs = torch.randn(4, 6, generator=torch.Generator().manual_seed(2 * step + rank))
        return model(inputs).square().mean()

    def flat(tensors):
        return nn.utils.parameters_to_vector(tensors).detach()

    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(0)
    first = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 4))
    plain, lossless, sparse, whole, half = (copy.deepcopy(first) for _ in range(5))

    train(plain, None, range(3))
    train(lossless, "identity", range(3))
    torch.testing.assert_close(flat(lossless.parameters()), flat(plain.parameters()))

    # What was applied and what was kept back make up the gradient.
    kept = flat(train(sparse, "topk(0.25)", range(1)).residuals)
    owed = flat(torch.autograd.grad(loss_of(first, 0), list(first.parameters()))) - kept
    distributed.all_reduce(owed)
    moved = flat(first.parameters()) - flat(sparse.parameters())
    torch.testing.assert_close(moved, 0.1 * owed / 2)
    assert kept.any() and moved.count_nonzero() <= len(moved) / 2

    spec, saved = "topk(0.5) | uniform(4)", f"{folder}/{rank}.pt"
    train(whole, spec, range(6))
    torch.save(train(half, spec, range(3)).state_dict(), saved)
    resumed = copy.deepcopy(half)
    train(resumed, spec, range(3, 6), saved)
    other = flat(whole.parameters())
    distributed.broadcast(other, 0)
    assert flat(resumed.parameters()).equal(other)

    (shown,) = examples("several-machines.md")
    model = nn.parallel.DistributedDataParallel(net := nn.Linear(6, 50, bias=False))
    exec(shown, {**vars(ddp_hook), "net": net, "model": model})
    model(torch.ones(1, 6)).square().sum().backward()
    assert 0 < net.weight.grad.count_nonzero() <= 2 * 3  # a hundredth of 300 from each rank

    distributed.init_process_group = lambda _: None
    ddp_hook.main("topk(0.01)", folder)


if __name__ == "__main__":
    as_rank(int(sys.argv[1]), sys.argv[2])
