"""A net with weights from PyTorch computes what PyTorch does."""

from collections import OrderedDict

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from jarilo import JariloError, StandardWorkflow
from jarilo.units import All2All, AvgPooling, BatchNorm, Conv, Deconv, LayerNorm
from tests.workflows.nets import QUIET, blobs, dense, forked, pictures, weights_of

NAMES = {"0": "All2All", "2": "All2All#2"}


def stored(tensors, folder):
    tensors = tensors.state_dict() if isinstance(tensors, nn.Module) else tensors
    save_file(tensors, file := folder / "torch.safetensors")
    return file


def dense_twin(outputs=3):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, outputs))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_every_layout_and_type(tmp_path, dtype, transposed):
    torch.manual_seed(0)
    modules = OrderedDict(
        conv=nn.Conv2d(2, 6, (2, 3)),
        norm=nn.BatchNorm2d(6),
        grouped=nn.Conv2d(6, 4, (3, 2), groups=2),
        flatten=nn.Flatten(),
        dense=nn.Linear(4 * 3 * 2, 5),
        layer_norm=nn.LayerNorm(5),
        to_image=nn.Linear(5, 4 * 2 * 3),
        unflatten=nn.Unflatten(1, (4, 2, 3)),
        deconv=nn.ConvTranspose2d(4, 3, (3, 2), stride=2),
    )
    twin = nn.Sequential(modules).eval()
    for tensor in twin.state_dict().values():
        if tensor.is_floating_point():
            tensor += torch.rand_like(tensor) / 2 - 0.25
    file = stored(twin.to(dtype), tmp_path)

    wf = StandardWorkflow(input_shape=(6, 5, 2), dtype="float64", **QUIET)
    layout = {"weights_transposed": transposed}
    x = Conv(wf, n_kernels=6, kx=3, ky=2, name="conv", **layout)(wf.input)
    x = BatchNorm(wf, name="norm")(x)
    x = Conv(wf, n_kernels=4, kx=2, ky=3, groups=2, name="grouped", **layout)(x)
    x = LayerNorm(wf, name="layer_norm")(All2All(wf, outputs=5, name="dense", **layout)(x))
    x = All2All(wf, outputs=(2, 3, 4), name="to_image", **layout)(x)
    plain = {"average": False, "include_bias": True, **layout}
    Deconv(wf, n_channels=3, kx=2, ky=3, sliding=2, name="deconv", **plain)(x)
    wf.load_pytorch(file)

    inputs = torch.randn(3, 2, 6, 5, dtype=torch.float64)
    expected = twin.double()(inputs).detach().permute(0, 2, 3, 1).numpy()
    np.testing.assert_allclose(wf.predict(inputs.permute(0, 2, 3, 1).numpy()), expected, atol=1e-12)


def test_a_net_that_has_run_takes_new_weights(tmp_path, device):
    workflow, twin, inputs = dense(backend=device), dense_twin(), blobs()[0].astype("f4") / 100
    workflow.predict(inputs)
    workflow.load_pytorch(stored(twin, tmp_path), rename=NAMES)
    expected = twin(torch.from_numpy(inputs)).detach().numpy()
    np.testing.assert_allclose(workflow.predict(inputs), expected, atol=1e-5)


def test_a_new_head_is_drawn_from_the_seed_of_the_fit(tmp_path):
    twin, ours, fresh = dense_twin(outputs=1000), dense(), dense()
    ours.load_pytorch(stored(twin, tmp_path), rename=NAMES, leave_out="All2All#2")
    for workflow in (ours, fresh):
        workflow.fit(*blobs(), lr=0, seed=7)
    expected = weights_of(fresh)
    expected["All2All.weights"], expected["All2All.bias"] = list(twin.state_dict().values())[:2]
    np.testing.assert_equal(weights_of(ours), {name: np.asarray(x) for name, x in expected.items()})


@pytest.mark.parametrize(
    ("theirs", "rename"),
    [
        ("module.net.a", {"module": ""}),
        ("a", {"": "net"}),
        ("m.b", {"m": "other", "m.b": "net.a"}),
        ("b", {"b.weight": "net.a.weight", "b.bias": "net.a.bias"}),
    ],
)
def test_renaming_takes_the_longest_rule_by_whole_parts(tmp_path, theirs, rename):
    workflow = StandardWorkflow(input_shape=1, **QUIET)
    All2All(workflow, outputs=1, name="net.a")(workflow.input)
    tensors = {f"{theirs}.weight": torch.tensor([[2.0]]), f"{theirs}.bias": torch.tensor([3.0])}
    workflow.load_pytorch(stored(tensors, tmp_path), rename=rename)
    assert workflow.predict([[10]]).item() == 23


def test_every_fault_is_named_and_nothing_changes(tmp_path):
    workflow = dense()
    workflow.fit(*blobs())
    before, tensors = weights_of(workflow), dense_twin(outputs=5).state_dict()
    tensors["20.bias"] = tensors.pop("2.bias")
    tensors["0.bias"][1] = torch.nan
    with pytest.raises(JariloError) as error:
        workflow.load_pytorch(stored(tensors, tmp_path), rename=NAMES | {"9": "x"}, leave_out="fc")
    assert str(error.value).split("\n  ")[1:-1] == [
        "rename names nothing in the file: 9",
        "leave_out names nothing in the net or the file: fc",
        "the file lacks All2All#2.bias",
        "the net has no place for 20.bias",
        "All2All.bias holds values that are not finite in float32",
        "All2All#2.weight has shape (5, 8), and the net needs (3, 8)",
    ]
    np.testing.assert_equal(weights_of(workflow), before)


def test_a_negative_variance_is_refused(tmp_path):
    workflow, twin = StandardWorkflow(input_shape=4, **QUIET), nn.BatchNorm1d(4)
    BatchNorm(workflow, name="norm")(workflow.input)
    twin.running_var[2] = -1
    with pytest.raises(JariloError, match=r"norm\.running_var holds a negative variance"):
        workflow.load_pytorch(stored(twin, tmp_path), rename={"": "norm"})


def test_tied_weights_come_once_or_alike(tmp_path):
    workflow, kernels = forked(), torch.rand(2, 2, 3, 3)
    others = ["Encoder.bias", "All2All"]
    workflow.load_pytorch(stored({"Deconv.weight": kernels}, tmp_path), leave_out=others)
    workflow.predict(pictures()[0])
    assert weights_of(workflow)["Encoder.weights"][1, 1] == kernels[1, 1, 0, 0]
    file = stored({"Encoder.weight": kernels, "Deconv.weight": -kernels}, tmp_path)
    with pytest.raises(JariloError, match=r"Deconv\.weight differs from the tensor"):
        workflow.load_pytorch(file, leave_out=others)


def test_a_deconv_that_averages_is_refused_if_its_windows_overlap(tmp_path):
    file = stored({"Deconv.weight": torch.ones(1, 1, 2, 2)}, tmp_path)
    overlapping, tiling = (StandardWorkflow(input_shape=(2, 2, 1), **QUIET) for _ in range(2))
    for wf, stride in ((overlapping, 1), (tiling, 2)):
        Deconv(wf, n_channels=1, kx=2, ky=2, sliding=stride, unsafe_padding=True)(wf.input)
    with pytest.raises(JariloError, match="give it average=False"):
        overlapping.load_pytorch(file)
    assert not overlapping["Deconv"].weights
    tiling.load_pytorch(file)
    np.testing.assert_equal(tiling.predict(np.ones((1, 2, 2, 1))), np.ones((1, 4, 4, 1)))


def test_a_pooling_must_state_the_settings_that_pytorch_has_otherwise(tmp_path):
    twin = nn.Sequential(nn.Conv2d(1, 2, 1), nn.AvgPool2d(3, 2, 1))

    def loaded(**settings):
        wf = StandardWorkflow(input_shape=(4, 4, 1), **QUIET)
        x = Conv(wf, n_kernels=2, kx=1, ky=1, name="0")(wf.input)
        AvgPooling(wf, kx=3, ky=3, sliding=2, padding=1, **settings)(x)
        wf.load_pytorch(stored(twin, tmp_path))
        return wf

    with pytest.raises(JariloError, match=r"ceil_mode=False.*\n.*count_padding=True"):
        loaded()
    loaded(ceil_mode=True, count_padding=False)
    images = torch.rand(2, 1, 4, 4)
    found = loaded(ceil_mode=False, count_padding=True).predict(images.permute(0, 2, 3, 1).numpy())
    np.testing.assert_allclose(found, twin(images).detach().permute(0, 2, 3, 1), atol=1e-6)


def test_other_files_and_arguments_are_refused(tmp_path):
    torch.save(dense_twin().state_dict(), tmp_path / "model.pt")
    file = stored(
        {name: x.to(torch.int8) for name, x in dense_twin().state_dict().items()}, tmp_path
    )
    (tmp_path / "cut").write_bytes(file.read_bytes()[:-1])
    for path, keywords, cause in [
        (tmp_path / "model.pt", {}, "safetensors.torch.save_file"),
        (tmp_path / "cut", {}, "not a whole safetensors file"),
        (tmp_path / "absent", {}, "cannot read .*absent"),
        (file, {"rename": NAMES}, "All2All.weight is of type I8"),
        (file, {"rename": {"0": "a", "2": "a"}}, "two tensors the name a.weight"),
        (file, {"rename": ["0"]}, "rename must map"),
        (file, {"leave_out": 2}, "names as text, not 2"),
    ]:
        with pytest.raises(JariloError, match=cause):
            dense().load_pytorch(path, **keywords)
