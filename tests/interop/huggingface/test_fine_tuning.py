"""Training a pretrained model: its defaults, LoRA, and the way out again."""

import json
import tracemalloc

import numpy as np
import pytest

from jarilo import JariloError, from_pretrained, load, units
from jarilo.cli import main
from jarilo.errors import DivergenceError
from jarilo.units.updates import OPTIMIZERS, Update
from tests.interop.checkpoints import checkpoint, ragged_ids
from tests.interop.huggingface.folders import change_tensors, copied
from tests.workflows.nets import QUIET, blobs, dense, fitted

IDS, LABELS = ragged_ids(), [2, 0, 1, 1, 0]


def adapted(**keywords):
    return from_pretrained(checkpoint("llama", "causal"), lora=2, **QUIET | keywords)


def weights_of(wf):
    wf.predict(IDS)
    return {name: array.numpy() for name, array in wf.parameters().items()}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_by_default_all_weights_move_little_also_after_a_load(optimizer, tmp_path):
    from_pretrained(checkpoint("gpt2", "causal")).save(tmp_path / "saved")
    wf = load(tmp_path / "saved", **QUIET)
    before, loss = weights_of(wf), wf.evaluate(IDS)["loss"]
    wf.fit(IDS, optimizer=optimizer, steps=10)
    assert wf.evaluate(IDS)["loss"] < loss
    for name, values in weights_of(wf).items():
        assert np.linalg.norm(values - before[name]) < 0.025 * np.linalg.norm(before[name]), name


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_lora_starts_as_the_checkpoint_and_its_zeros_grow(optimizer):
    wf = adapted()
    plain = from_pretrained(checkpoint("llama", "causal"), **QUIET)
    np.testing.assert_array_equal(wf.predict(IDS), plain.predict(IDS))
    before = weights_of(wf)
    wf.fit(IDS, optimizer=optimizer, steps=10)
    assert wf.evaluate(IDS)["loss"] < plain.evaluate(IDS)["loss"] - 0.001
    for name, values in weights_of(wf).items():
        assert np.array_equal(values, before[name]) != (".lora_" in name), name
        assert np.abs(values).max() > 1e-3, name


def test_frozen_weights_get_no_gradient_no_state_and_no_place_in_a_message():
    wf, other = fitted(2, adapted, IDS, steps=2)
    thin = [array for name, array in wf.parameters().items() if ".lora_" in name]
    assert len(thin) == 8
    size = sum(array.size for array in thin)
    gradients = [
        array
        for unit in wf.units_of(units.GradientUnit)
        for name, array in vars(unit).items()
        if name.startswith("gradient_") and isinstance(array, type(thin[0]))
    ]
    assert sum(array.size for array in gradients) == size
    (update,), (compressor,) = wf.units_of(Update), wf.units_of(units.GradientCompressor)
    assert sum(array.size for array in (*update.means, *update.variances)) == 2 * size
    assert sum(array.size for array in compressor.gradients) == size
    assert wf.result["bytes_per_step"] < 4 * size + 64 * len(thin)  # Each tensor is aligned.
    assert wf.result["weights_sha256"] == other.result["weights_sha256"]


def test_a_loaded_model_with_lora_still_trains_only_that(tmp_path):
    adapted().fit(IDS, steps=1, out=tmp_path)
    wf = load(tmp_path, **QUIET)
    before = weights_of(wf)
    wf.fit(IDS, steps=2)
    changed = {name for name, x in weights_of(wf).items() if (x != before[name]).any()}
    assert changed == {name for name in before if ".lora_" in name}


def test_a_run_and_its_snapshots_make_no_copy_of_all_frozen_weights(tmp_path):
    wf = dense(hidden=400)
    x = wf.remove_head()
    for _ in range(24):
        x = units.All2All(wf, outputs=400)(x)
    wf.freeze()
    units.All2All(wf, outputs=3)(x)
    wf.fit(*blobs(), steps=1)
    tracemalloc.start()
    try:
        wf.fit(*blobs(), steps=1, out=tmp_path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < sum(array.nbytes for array in wf.parameters().values()) / 2


def test_a_run_that_diverges_leaves_frozen_weights_and_their_type():
    before = weights_of(wf := adapted())

    def spoil(wf, record):
        wf.parameters()["layers.0.self_attn.q_proj.lora_B.weights"].assign(np.nan)

    with pytest.raises(DivergenceError):
        wf.fit(IDS, epochs=2, dtype="float64", callbacks=[spoil])
    for name, values in weights_of(wf).items():
        np.testing.assert_array_equal(values, before[name], strict=True)


def test_lora_with_dropout_trains_on_a_device_as_on_numpy():
    nets = [adapted(backend=x, lora_alpha=3, lora_dropout=0.2) for x in ("ocl", "numpy")]
    for wf in nets:
        wf.fit(IDS, optimizer="sgd", lr=0.5, steps=4)
    ours, reference = ({k: x.numpy() for k, x in wf.parameters().items()} for wf in nets)
    for name, values in reference.items():
        np.testing.assert_allclose(ours[name], values, atol=2e-5, err_msg=name)


def test_a_resumed_run_ends_as_a_whole_one_and_the_command_exports_it(tmp_path):
    run = {"epochs": 3, "out": tmp_path / "run"}
    adapted().fit(IDS, **run, callbacks=[lambda wf, record: wf.stop()])
    (resumed := adapted()).fit(IDS, **run, resume=True)
    (whole := adapted()).fit(IDS, epochs=3)
    assert resumed.result["weights_sha256"] == whole.result["weights_sha256"]
    expected = whole.predict(IDS, layer="lm_head")
    for folder, flags in {"merged": [], "adapter": ["--adapter"]}.items():
        command = ["export", run["out"], tmp_path / folder, "--format", "huggingface", *flags]
        assert [main(list(map(str, command))) for _ in range(2)] == [0, 0]
        again = from_pretrained(tmp_path / folder, **QUIET)
        np.testing.assert_allclose(again.predict(IDS), expected, atol=1e-5)
        assert (tmp_path / folder / "tokenizer.json").exists()


def test_an_adapter_brings_its_own_tokenizer(tmp_path):
    (wf := adapted()).tokenizer.config["chat_template"] = "{{ messages[0].content }}?"
    wf.export(tmp_path, format="huggingface", adapter=True)
    chat = [{"role": "user", "content": "so"}]
    assert from_pretrained(tmp_path).tokenizer.render(chat) == "so?"


@pytest.mark.parametrize(
    ("keywords", "targets", "problem"),
    [
        ({"head": 1}, [100.5, 90, 80, 70, 60], "regression"),
        ({"head": 2, "loss": "binary_cross_entropy"}, np.eye(5, 2), "multi_label_classification"),
    ],
)
def test_other_tasks_keep_their_meaning_in_an_export(keywords, targets, problem, tmp_path):
    wf = from_pretrained(checkpoint("bert"), **keywords, **QUIET)
    wf.fit(IDS, targets, steps=2)
    wf.export(tmp_path, format="huggingface")
    assert json.loads((tmp_path / "config.json").read_text())["problem_type"] == problem
    again = from_pretrained(tmp_path, **QUIET)
    again.fit(IDS, targets, steps=1, lr=0)
    np.testing.assert_allclose(again.predict(IDS), wf.predict(IDS), atol=1e-6)


def test_an_export_that_would_predict_otherwise_or_lose_files_is_refused(tmp_path):
    def refused(wf, message, folder=tmp_path / "new", **keywords):
        with pytest.raises(JariloError, match=message):
            wf.export(folder, **{"format": "huggingface"} | keywords)
        assert not (tmp_path / "new").exists()

    refused(dense(), "began with from_pretrained")
    refused(wf := adapted(), "adapter goes with", format="onnx", adapter=True)
    refused(wf, "holds other files", copied(checkpoint("llama"), tmp_path / "source"))
    wf.export(tmp_path / "adapter", format="huggingface", adapter=True)
    refused(wf, "holds other files", tmp_path / "adapter")
    wf.unfreeze("norm")
    wf.fit(IDS, steps=1)
    wf.freeze("norm")
    refused(wf, "outside the adapter are no longer those of", adapter=True)
    refused(wf := from_pretrained(checkpoint("bert"), head=2), "has no LoRA", adapter=True)
    units.All2All(wf, outputs=2, activation="tanh", name="classifier")(wf.remove_head())
    refused(wf, "changed since from_pretrained.*activation tanh")


@pytest.mark.parametrize(
    ("settings", "tensors", "message"),
    [
        ({"use_dora": True}, {}, "use_dora"),
        ({"peft_type": "IA3"}, {}, "peft_type"),
        ({"bias": "all"}, {}, "bias"),
        ({"rank_pattern": {"q_proj": 4}}, {}, "rank_pattern"),
        ({"layers_to_transform": 0}, {}, "layers_to_transform"),
        ({"init_lora_weights": "pissa"}, {}, "init_lora_weights"),
        ({"modules_to_save": ["lm_head"]}, {}, "modules_to_save"),
        ({"task_type": "TOKEN_CLS"}, {}, "task_type"),
        ({"r": 3}, {}, "has shape"),
        ({"target_modules": ["q_proj"]}, {}, "does not explain.*v_proj.lora_A"),
        ({"target_modules": ["q_proj", "k_proj", "v_proj"]}, {}, "lacks.*k_proj.lora_A"),
        ({}, {"base_model.model.model.norm.weight": np.ones(18)}, "not LoRA's"),
    ],
)
def test_an_adapter_that_we_cannot_follow_is_refused(settings, tensors, message, tmp_path):
    adapted().export(tmp_path / "ours", format="huggingface", adapter=True)
    folder = copied(tmp_path / "ours", tmp_path / "x", "adapter_config.json", **settings)
    with pytest.raises(JariloError, match=message):
        from_pretrained(change_tensors(folder, lambda _: tensors))
