"""Real nets, as both of PyTorch's exporters write them."""

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from jarilo.units import All2All
from tests.interop.onnx_import import nets
from tests.interop.onnx_import.files import exported, imported, kinds

both_exporters = pytest.mark.parametrize("dynamo", [False, True])
LABELS = np.arange(8) % 2
# Noise, in which one colour or another stands out.
IMAGES = np.random.default_rng(0).normal(np.eye(3)[LABELS, :, None, None], 1, (8, 3, 33, 33))
IMAGES = IMAGES.astype(np.float32)


def fine_tune(workflow, steps):
    """All layers, with a new head and the default optimizer and rate."""
    All2All(workflow, outputs=2)(workflow.remove_head())
    before = workflow.evaluate(IMAGES, LABELS)["loss"]
    workflow.fit(IMAGES, LABELS, steps=steps, batch_size=8)
    assert workflow.evaluate(IMAGES, LABELS)["loss"] < 0.9 * before


@both_exporters
def test_resnet18_with_its_trained_weights(tmp_path, dynamo):
    net = nets.ResNet18()
    net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    file = exported(tmp_path, net, IMAGES[:2], dynamo=dynamo)
    workflow = imported(file, IMAGES[:3], rtol=0, atol=1e-4)
    assert set(kinds(workflow).split()[1:]) == {
        *("Conv", "Conv:relu", "Add:relu", "MaxPooling", "GlobalAvgPooling", "All2All")
    }
    workflow.freeze("conv1", "layer1.*")
    assert [x.label for x in workflow.layers if x.frozen][-1] == "layer1.1.conv2"
    workflow.unfreeze()
    fine_tune(workflow, 4)
    assert workflow.settings.lr < 0.002  # Longer runs fall to chance at a fresh net's rate.


@both_exporters
def test_mobilenet_v2(tmp_path, dynamo):
    torch.manual_seed(0)
    net = nets.with_statistics_of(IMAGES, nets.mobilenet_v2())
    file = exported(tmp_path, net, IMAGES[:3], dynamo=dynamo, any_batch=False)
    workflow = imported(file, IMAGES[:3], rtol=0, atol=1e-4)
    assert workflow.predict(IMAGES).std(0).mean() > 0.1
    assert kinds(workflow).count("Conv:relu6") == 35
    fine_tune(workflow, 4)


@pytest.mark.parametrize(
    "options",
    [{"dynamo": True}, {}, {"opset_version": 13, "any_batch": False}],
    ids=["dynamo", "tracing", "an old operator set"],
)
def test_the_parts_of_other_nets(tmp_path, options):
    torch.manual_seed(0)
    inputs = {"x0": IMAGES[:3, :, :8, :8], "x1": np.arange(12).reshape(3, 4) % 5}
    file = exported(tmp_path, nets.Medley(), *inputs.values(), output_names=["a", "b"], **options)
    layers = kinds(imported(file, inputs)).split()
    assert {"Conv:silu", "All2All:mish", "LayerNorm", "All2All:gelu"} <= set(layers)
