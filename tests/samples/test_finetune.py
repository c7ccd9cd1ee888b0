"""The fine-tuning sample, with the real weights from Hugging Face."""

import runpy
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from jarilo import JariloError, StandardWorkflow
from jarilo.cli.workflow_file import SAMPLES
from jarilo.model import weights
from tests.interop.onnx_export.runtime import metadata_of, run_onnx
from tests.interop.onnx_import.nets import ResNet18
from tests.workflows.nets import QUIET

SAMPLE = runpy.run_path(str(SAMPLES / "finetune.py"))


def pytorch_logits(file, images):
    twin = ResNet18().eval()
    twin.load_state_dict(load_file(file))
    with torch.no_grad():
        return twin(torch.from_numpy(images).permute(0, 3, 1, 2)).numpy()


def pretrained(file, shape):
    workflow = StandardWorkflow(input_shape=shape, **QUIET)
    SAMPLE["resnet18"](workflow, 1000)
    workflow.load_pytorch(file)
    return workflow


@pytest.fixture(scope="module")
def file():
    return SAMPLE["download"]()


@pytest.fixture
def folder(tmp_path):
    random = np.random.default_rng(0)
    for channel, colour in enumerate(("red", "green")):
        (tmp_path / colour).mkdir()
        for number in range(5):
            pixels = random.integers(0, 100, (40, 50, 3), np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(tmp_path / colour / f"{number}.png")
    return tmp_path


@pytest.mark.parametrize(("backend", "shape"), [("numpy", (224, 224, 3)), ("ocl", (40, 33, 3))])
def test_the_logits_are_pytorchs(file, backend, shape):
    images = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    expected = pytorch_logits(file, images)
    assert expected.std() > 0.5
    found = pretrained(file, shape).predict(images, backend=backend)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)


def test_it_trains_the_last_stage_and_a_new_head_and_exports(file, folder):
    workflow = SAMPLE["workflow"](folder, weights=file, size=48, validation=0)
    before = weights.copy(weights.state(workflow.layers))
    history = workflow.fit(**QUIET)
    assert history[-1]["train_loss"] < history[0]["train_loss"]
    for split in workflow.data.splits.values():
        found = workflow.classes[workflow.predict(split.inputs).argmax(1)]
        assert found.tolist() == split.targets.tolist()
    after = weights.copy(weights.state(workflow.layers))
    changed = {name for name in after if not np.array_equal(after[name], before.get(name))}
    assert changed == {name for name in after if name.startswith(("layer4.", "fc."))}
    np.testing.assert_allclose(workflow.encoding.input_normalizer.mean / 255, [0.485, 0.456, 0.406])
    np.testing.assert_allclose(
        workflow.encoding.input_normalizer.deviation / 255, [0.229, 0.224, 0.225]
    )

    workflow.export(folder / "model.onnx")
    assert metadata_of(folder / "model.onnx")["crop"] is True
    images = workflow.data.test.inputs
    found = run_onnx(folder / "model.onnx", images)
    np.testing.assert_allclose(found, workflow.predict(images), atol=1e-4)


def test_mistakes_and_a_failed_download_say_what_to_do(folder, monkeypatch):
    def offline(*_):
        raise ConnectionError("no route")

    with pytest.raises(JariloError, match="train_from must be one of conv1, layer1"):
        SAMPLE["workflow"](folder, train_from="layer5")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(JariloError, match=r"\(no route\).*--set weights=FILE"):
        SAMPLE["workflow"](folder)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(JariloError, match=r"pip install '\.\[images\]'"):
        SAMPLE["workflow"](folder)
