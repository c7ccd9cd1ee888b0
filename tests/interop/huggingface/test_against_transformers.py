"""Checkpoints, adapters and exports, against transformers and PEFT."""

import json

import numpy as np
import peft
import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy

from jarilo import from_pretrained, load
from tests.interop.checkpoints import (
    CLASSES,
    FAMILIES,
    LANGUAGE,
    VOCABULARY,
    checkpoint,
    oracle,
    oracle_outputs,
    ragged_ids,
)
from tests.workflows.nets import QUIET, level

IDS = ragged_ids()
LABELS = np.array([2, 0, 1, 1, 0])
HIDDEN = np.where((IDS >= 0) & (IDS % 3 > 0), (IDS + 7) % VOCABULARY, -1)  # labels for "masked"
# This step takes each gradient from its weight.
ONE_STEP = {"optimizer": "sgd", "lr": 1, "momentum": 0, "schedule": level, "steps": 1}
ONE_STEP |= {"batch_size": len(IDS)}
TARGETS = {"classifier": np.array(CLASSES)[LABELS], "masked": HIDDEN, "causal": None}
HEADS = [(family, head) for family in FAMILIES for head in ("classifier", LANGUAGE[family])]
UNTIED = {"tie_word_embeddings": False}


def assert_same_outputs(wf, model):
    with torch.no_grad():
        theirs = oracle_outputs(model, IDS)
    np.testing.assert_allclose(wf.predict(IDS, layer=wf.layers[-1]), theirs, atol=2e-5)


def take_step(model, head):
    logits, labels = oracle_outputs(model, IDS), LABELS if head == "classifier" else HIDDEN
    if head == "causal":
        logits, labels = logits[:, :-1], IDS[:, 1:]
    flat = logits.reshape(-1, logits.shape[-1]), torch.tensor(labels).flatten()
    cross_entropy(*flat, ignore_index=-1).backward()
    trained = [x for x in model.parameters() if x.requires_grad]
    torch.optim.SGD(trained, 1).step()


def assert_same_weights(ours, theirs):
    found = ours.state_dict()
    assert found.keys() == theirs.state_dict().keys()
    # An untied masked head has a second bias, which nothing uses.
    unused = () if theirs.config.tie_word_embeddings else ("cls.predictions.bias", "lm_head.bias")
    for name in found.keys() - unused:
        values = theirs.state_dict()[name]
        np.testing.assert_allclose(found[name], values, atol=3e-6, rtol=1e-5, err_msg=name)


def with_adapter(family, head, folder, **settings):
    """One that PEFT has made, with a B that is not zero."""
    torch.manual_seed(0)
    task = {"classifier": "SEQ_CLS", "causal": "CAUSAL_LM"}.get(head)
    usual = {
        "r": 3,
        "lora_alpha": 5,
        "init_lora_weights": False,
        "fan_in_fan_out": family == "gpt2",
    }
    usual |= {"target_modules": ["q_lin", "v_lin"]} if family == "distilbert" else {}
    usual |= {"modules_to_save": ["pooler"]} if (family, head) == ("bert", "classifier") else {}
    config = peft.LoraConfig(task_type=task, **usual | settings)
    model = peft.get_peft_model(oracle(checkpoint(family, head)), config).eval()
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_without_a_head_it_gives_the_last_hidden_state(family):
    folder = checkpoint(family)
    assert_same_outputs(from_pretrained(folder, **QUIET), oracle(folder))


@pytest.mark.parametrize(
    ("family", "head", "config"),
    [
        *((family, head, {}) for family, head in HEADS),
        ("bert", "masked", UNTIED | {"hidden_act": "relu"}),
        ("roberta", "masked", UNTIED | {"hidden_act": "gelu_new", "pad_token_id": 3}),
        ("gpt2", "causal", UNTIED | {"activation_function": "gelu"}),
        ("llama", "causal", UNTIED | {"attention_bias": True, "mlp_bias": True}),
        ("llama", "causal", {"num_key_value_heads": 3, "rope_parameters": {"rope_theta": 7.0}}),
    ],
)
def test_logits_all_gradients_and_the_export_agree(family, head, config, tmp_path):
    folder = checkpoint(family, head, **config)
    wf, model = from_pretrained(folder, **QUIET), oracle(folder)
    np.testing.assert_allclose(wf.predict(IDS), oracle_outputs(model, IDS).detach(), atol=2e-5)
    wf.fit(IDS, TARGETS[head], **ONE_STEP)
    take_step(model, head)
    wf.export(tmp_path, format="huggingface")
    assert_same_weights(exported := oracle(tmp_path), model)
    assert_same_outputs(wf, exported)
    assert exported.config.id2label == model.config.id2label


@pytest.mark.parametrize(
    ("family", "head", "settings"),
    [
        *((family, head, {}) for family, head in HEADS),
        ("gpt2", "causal", {"target_modules": "all-linear", "use_rslora": True}),
        ("bert", "masked", {"target_modules": r".*\.(key|dense)"}),
    ],
)
def test_an_adapter_loads_trains_and_is_exported_as_in_peft(family, head, settings, tmp_path):
    model = with_adapter(family, head, tmp_path / "theirs", **settings)
    assert_same_outputs(wf := from_pretrained(tmp_path / "theirs", **QUIET), model)
    wf.fit(IDS, TARGETS[head], **ONE_STEP)
    take_step(model, head)
    wf.save(tmp_path / "model.safetensors")
    wf = load(tmp_path / "model.safetensors", **QUIET)
    wf.export(tmp_path / "ours", format="huggingface", adapter=True)
    again = peft.PeftModel.from_pretrained(oracle(checkpoint(family, head)), tmp_path / "ours")
    assert_same_weights(again, model)
    assert_same_outputs(wf, again)
    wf.export(tmp_path / "merged", format="huggingface")
    assert_same_weights(oracle(tmp_path / "merged"), model.merge_and_unload())


@pytest.mark.parametrize("family", FAMILIES)
def test_a_new_classifier_with_lora_predicts_the_same_in_peft(family, tmp_path):
    base, names = checkpoint(family, LANGUAGE[family]), ["a", "b", "c", "d"]
    wf = from_pretrained(base, head=4, lora=2, **QUIET)
    wf.fit(IDS, [*names, "a"], steps=3)
    wf.export(tmp_path, format="huggingface", adapter=True)
    model = peft.AutoPeftModelForSequenceClassification.from_pretrained(tmp_path, num_labels=4)
    assert_same_outputs(wf, model)
    usual = peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING.get(family)
    assert json.loads((tmp_path / "adapter_config.json").read_text())["target_modules"] == (
        usual or ["q_lin", "v_lin"]
    )
    assert_same_outputs(again := from_pretrained(tmp_path, **QUIET), model)
    assert again.classes.tolist() == names


@pytest.mark.parametrize(("dtype", "shard"), [(torch.bfloat16, "4KB"), (torch.float16, "1GB")])
def test_shards_and_short_floats_are_read(dtype, shard, tmp_path):
    oracle(checkpoint("llama", "causal")).to(dtype).save_pretrained(tmp_path, max_shard_size=shard)
    assert (len(list(tmp_path.glob("*.safetensors"))) > 1) == (shard == "4KB")
    assert_same_outputs(from_pretrained(tmp_path, **QUIET), oracle(tmp_path))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_setting_that_transformers_writes_is_known(family, tmp_path, caplog):
    model = oracle(checkpoint(family, "classifier"))
    model.save_pretrained(tmp_path)
    model.config.to_json_file(tmp_path / "config.json", use_diff=False)
    assert_same_outputs(from_pretrained(tmp_path, **QUIET), model)
    assert not caplog.records


def test_an_export_brings_its_tokenizer_and_its_labels(tmp_path):
    texts, labels = ["a fine day", "no", "so what?"], ["good", "bad", "good"]
    wf = from_pretrained(checkpoint("roberta"), head=2, **QUIET)
    wf.fit(texts, labels, steps=2)
    wf.export(tmp_path, format="huggingface")
    batch = transformers.AutoTokenizer.from_pretrained(tmp_path)(texts, padding=True)
    model = oracle(tmp_path)
    logits = model(**{name: torch.tensor(batch[name]) for name in ("input_ids", "attention_mask")})
    np.testing.assert_allclose(wf.predict(texts), logits[0].softmax(1).detach(), atol=1e-5)
    assert model.config.id2label == {0: "bad", 1: "good"}


def test_sentence_vectors_are_those_of_the_real_minilm():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = ["My card has not arrived yet.", "Où est ma carte ?", ""]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        states = oracle(name, None)(**batch).last_hidden_state
    theirs = torch.nn.functional.normalize((states * batch["attention_mask"][..., None]).sum(1))
    np.testing.assert_allclose(from_pretrained(name, **QUIET).embed(texts), theirs, atol=2e-6)
