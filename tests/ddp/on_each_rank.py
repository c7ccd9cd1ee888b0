"""What each of two processes checks for test_hook.py. Its arguments are its rank and a folder."""

import copy
import sys
from datetime import timedelta

import pytest
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector as flat

from jarilo import JariloError
from jarilo.compression import Exchange
from jarilo.ddp import CodecState, codec_hook
from samples import ddp_hook
from tests.test_manual import examples

SETTINGS = [
    *({"spec": spec} for spec in ("topk(0.1) | qsgd(7)", "sign", "randk(0.3)", "identity")),
    *({"spec": spec} for spec in ("powersgd(2)", "powersgd(2) | uniform(4)", "adaptive_random")),
    *({"spec": spec} for spec in ("hadamard | adaptive_clip | uniform(2)", "bernoulli(0.5)")),
    {"spec": "clip_norm(0.01) | split_small(0.002)", "seed": 5},
    {"spec": "topk(0.1)", "feedback": "ef21", "scope": "model"},
    {"spec": "qsgd(3)", "feedback": "diana", "dense_steps": 2, "dense_below": 10},
]


def new_net(dtype=torch.float32):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 8, 2), nn.Tanh(), nn.Flatten(), nn.Linear(32, 9))
    return net.to(dtype, memory_format=torch.channels_last)


def hooked(net, spec, **settings):
    """Each parameter has a bucket of its own, from the second step on."""
    model = DistributedDataParallel(net, bucket_cap_mb=1e-5)
    model.register_comm_hook(state := CodecState(net, spec, **settings), codec_hook)
    return model, state


def loss_of(model, step, rank=None):
    seed = 2 * step + (distributed.get_rank() if rank is None else rank)
    inputs = torch.randn(4, 3, 3, 3, generator=torch.Generator().manual_seed(seed))
    return model(inputs.to(next(model.parameters()).dtype)).square().mean()


def gradients(model, step, scale=1.0):
    model.zero_grad()
    (scale * loss_of(model, step)).backward()
    return [x.grad for x in model.parameters() if x.requires_grad]


def joined(tensors):
    return flat(x.contiguous() for x in tensors)


def gives_what_an_exchange_gives(spec, dtype=torch.float32, **settings):
    plain, net = new_net(dtype), new_net(dtype)
    plain[0].bias.requires_grad = net[0].bias.requires_grad = False
    model, exchange = hooked(net, spec, **settings)[0], Exchange(spec, **settings)
    trained = [x for x in plain.parameters() if x.requires_grad]
    for step in range(5):
        workers = [torch.autograd.grad(loss_of(plain, step, rank), trained) for rank in (0, 1)]
        assert joined(gradients(model, step)).equal(joined(exchange.step(workers))), spec


def keeps_a_small_residual():
    """Unless it is scaled to fit, qsgd amplifies the many values that top-k leaves it."""
    net = nn.Linear(500, 100, bias=False)
    model, state = hooked(net, "topk(0.01) | qsgd(7)")
    for _ in range(150):
        model.zero_grad()
        model(torch.randn(8, 500)).mul(torch.randn(8, 100)).sum().backward()
    gradient_norm = (8 * 500 * 100) ** 0.5
    assert state.state_dict()["residual"].norm() < 20 * gradient_norm


def resumes_bit_for_bit(folder, spec="powersgd(2) | uniform(4)"):
    model, state = hooked(new_net(), spec)
    for step in range(3):
        gradients(model, step)
    torch.save(state.state_dict(), f"{folder}/{distributed.get_rank()}.pt")
    twin = copy.deepcopy((model.module, state))
    distributed.barrier()
    own, other = (f"{folder}/{distributed.get_rank() ^ flip}.pt" for flip in (0, 1))
    resumed, fresh = hooked(new_net(), spec)
    with pytest.raises(JariloError, match="give each rank its own"):
        fresh.load_state_dict(torch.load(other, weights_only=True))
    with pytest.raises(JariloError, match="its codec is topk"):
        CodecState(new_net(), "topk(1)").load_state_dict(torch.load(own, weights_only=True))
    fresh.load_state_dict(torch.load(own, weights_only=True))
    copied = DistributedDataParallel(twin[0])
    copied.register_comm_hook(twin[1], codec_hook)
    for step in range(3, 6):
        first, *others = (joined(gradients(each, step)) for each in (model, resumed, copied))
        assert all(map(first.equal, others))
    assert fresh.bytes_sent == state.bytes_sent


def forgets_a_step_in_which_one_rank_overflows():
    model, state = hooked(new_net(), "topk(0.1)")
    gradients(model, 0)
    before = state.state_dict()["residual"]
    assert joined(gradients(model, 1, torch.inf if distributed.get_rank() else 1)).isnan().all()
    assert state.state_dict()["residual"].equal(before) and before.any()
    assert joined(gradients(model, 2)).isfinite().all()


def lets_a_rank_run_out_of_samples():
    model, _ = hooked(net := new_net(), "topk(0.1)")
    with model.join():
        for step in range(2 + distributed.get_rank()):
            assert joined(gradients(model, step)).isfinite().all()
    assert net[0].weight.grad.any()


def refuses_what_it_cannot_send():
    model = DistributedDataParallel(new_net())
    model.register_comm_hook(CodecState(new_net(), "sign"), codec_hook)
    with pytest.raises(JariloError, match="give both the same net"):
        gradients(model, 0)
    model, _ = hooked(nn.Embedding(5, 2, sparse=True), "sign")
    with pytest.raises(JariloError, match="sparse=False"):
        model(torch.tensor([1])).sum().backward()
    with pytest.raises(JariloError, match=r"another codec|not this rank's"):
        gradients(hooked(new_net(), f"topk({1 + 9 * distributed.get_rank()})")[0], 0)


def runs_the_manuals_example():
    (shown,) = examples("several-machines.md", "py")
    model = DistributedDataParallel(net := nn.Linear(6, 50, bias=False))
    exec(shown, {"net": net, "model": model})
    model(torch.ones(1, 6)).square().sum().backward()
    assert 0 < net.weight.grad.count_nonzero() <= 2 * 3  # a hundredth of 300 from each rank


def main(rank, folder):
    store, timeout = f"file://{folder}/store", timedelta(seconds=200)
    distributed.init_process_group("gloo", store, timeout, rank=rank, world_size=2)
    for settings in SETTINGS:
        gives_what_an_exchange_gives(**settings)
    for dtype in torch.float64, torch.bfloat16:
        gives_what_an_exchange_gives("topk(0.1) | qsgd(7)", dtype)
    keeps_a_small_residual()
    resumes_bit_for_bit(folder)
    forgets_a_step_in_which_one_rank_overflows()
    lets_a_rank_run_out_of_samples()
    refuses_what_it_cannot_send()
    runs_the_manuals_example()
    distributed.init_process_group = lambda _: None
    ddp_hook.main("topk(0.01)", folder)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
