"""What from_pretrained reads, and what it refuses."""

import json
import shutil
import sys

import numpy as np
import pytest
from huggingface_hub import constants

from jarilo import JariloError, from_pretrained, load
from jarilo.units import Filling
from tests.interop.checkpoints import CLASSES, POSITIONS, WIDTH, checkpoint, ragged_ids
from tests.interop.huggingface.folders import change_tensors, copied
from tests.workflows.nets import QUIET

IDS = ragged_ids()
QUERY = "bert.encoder.layer.1.attention.self.query.weight"
WORDS, DECODER = "bert.embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"


def logits(folder, **keywords):
    return from_pretrained(folder, **QUIET, **keywords).predict(IDS)


@pytest.mark.parametrize(
    ("family", "key", "value", "named"),
    [
        ("bert", "model_type", "t5", 'model_type to "t5".*"gpt2"'),
        ("bert", "position_embedding_type", "relative_key", None),
        ("bert", "is_decoder", True, None),
        ("bert", "hidden_act", "quick_gelu", None),
        ("bert", "hidden_size", None, "has no hidden_size"),
        ("bert", "num_hidden_layers", 10**9, None),
        ("bert", "architectures", ["BertForQuestionAnswering"], "QuestionAnswering.*head="),
        ("roberta", "pruned_heads", {"0": [1]}, None),
        ("roberta", "auto_map", {"AutoModel": "own.Model"}, None),
        ("distilbert", "sinusoidal_pos_embds", True, None),
        ("distilbert", "dropout", "high", None),
        ("gpt2", "scale_attn_weights", False, None),
        ("gpt2", "scale_attn_by_inverse_layer_idx", True, None),
        ("gpt2", "add_cross_attention", True, None),
        ("llama", "rope_scaling", {"type": "linear", "factor": 2}, "rope_scaling sets type"),
        ("llama", "rope_parameters", {"rope_type": "llama3"}, "rope_type"),
        ("llama", "rope_parameters", {"factor": 2}, "factor"),
        ("llama", "rope_interleaved", True, None),
        ("llama", "partial_rotary_factor", 0.5, None),
        ("llama", "sliding_window", 8, None),
        ("llama", "hidden_act", "gelu", None),
        ("llama", "quantization_config", {"bits": 4}, None),
    ],
)
def test_a_setting_that_we_lack_is_refused_by_name(family, key, value, named, tmp_path):
    with pytest.raises(JariloError, match=f"cannot load .*{named or key}"):
        from_pretrained(copied(checkpoint(family), tmp_path / "x", **{key: value}))


def test_a_key_that_is_no_setting_of_the_family_is_named(tmp_path, caplog):
    from_pretrained(copied(checkpoint("bert"), tmp_path, pooler_fc_size=7))
    assert "pooler_fc_size in its config.json" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {QUERY: None}, f"lacks the tensors {QUERY}"),
        (lambda x: {"cls.predictions.bias": None}, "lacks the tensors cls.predictions.bias"),
        (lambda x: {QUERY.replace("1", "2"): x[QUERY]}, "does not explain: bert.encoder.layer.2"),
        (lambda x: {"classifier.weight": x[QUERY]}, "does not explain: classifier.weight"),
        (lambda x: {QUERY.removeprefix("bert."): x[QUERY]}, "one tensor twice"),
        (lambda x: {QUERY: x[QUERY][1:]}, r"shape \(17, 18\), where .* \(18, 18\)"),
        (lambda x: {QUERY: x[QUERY].astype(np.int8)}, "holds I8"),
        (lambda x: {QUERY: x[QUERY] * np.inf}, f"{QUERY} is not finite"),
        (lambda x: {DECODER: x[WORDS] + 1}, "differ, though tie_word_embeddings"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(change, message, tmp_path):
    with pytest.raises(JariloError, match=message):
        from_pretrained(change_tensors(copied(checkpoint("bert", "masked"), tmp_path), change))


def test_old_names_spare_tensors_and_a_tied_table_under_either_name_are_taken(tmp_path):
    def as_of_old(x):
        norms = [name for name in x if name.endswith("LayerNorm.weight")]
        renamed = {name.replace("weight", "gamma"): x[name] for name in norms}
        spare = {
            "bert.embeddings.position_ids": np.arange(9),
            "bert.pooler.dense.bias": x[QUERY][0],
        }
        return renamed | dict.fromkeys(norms) | spare | {DECODER: x[WORDS]}

    expected = logits(source := checkpoint("bert", "masked"))
    np.testing.assert_array_equal(
        logits(change_tensors(copied(source, tmp_path), as_of_old)), expected
    )
    np.testing.assert_array_equal(
        logits(change_tensors(tmp_path, lambda x: {WORDS: None})), expected
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: (x / "config.json").unlink(), "it has no config.json"),
        (lambda x: (x / "config.json").write_text("{"), "config.json is not JSON"),
        (lambda x: (x / "model.safetensors").write_bytes(b"x" * 99), "safetensors is damaged"),
        (lambda x: (x / "model.safetensors").rename(x / "pytorch_model.bin"), "can run code"),
        (lambda x: shutil.rmtree(x), "is no folder"),
    ],
)
def test_a_spoilt_folder_is_refused(spoil, message, tmp_path):
    spoil(folder := copied(checkpoint("gpt2"), tmp_path / "model"))
    with pytest.raises(JariloError, match=message):
        from_pretrained(folder)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"head": "causal"}, 'a number of classes, "masked" or "none"'),
        ({"head": 0}, "head must be at least 1"),
        ({"lora_alpha": 4}, "need lora=RANK"),
        ({"lora": 2, "lora_targets": ["query", "q_proj"]}, "'q_proj' is none of .*'value'"),
        ({"lora": 2, "head": "masked"}, "lacks the tensors cls.predictions"),
        ({"epoch": 2}, "did you mean epochs"),
    ],
)
def test_keywords_that_do_not_fit_are_refused(keywords, message):
    with pytest.raises(JariloError, match=message):
        from_pretrained(checkpoint("bert"), **keywords)


def test_a_model_too_large_is_refused_before_its_weights_are_looked_for(tmp_path):
    sizes = {"hidden_size": 16384, "intermediate_size": 32768, "num_hidden_layers": 256}
    (copied(checkpoint("llama"), tmp_path, **sizes) / "model.safetensors").unlink()
    with pytest.raises(JariloError, match=r"needs at least [\d,]+ bytes, and this machine has"):
        from_pretrained(tmp_path)


def test_offline_a_cached_copy_is_used_and_its_lack_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(JariloError, match="someone/tiny is no folder, has no whole copy in the"):
        from_pretrained("someone/tiny")
    cached, commit = tmp_path / "models--someone--tiny", "a" * 40
    copied(checkpoint("gpt2"), cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    np.testing.assert_array_equal(logits("someone/tiny"), logits(checkpoint("gpt2")))
    with pytest.raises(JariloError, match=r"there is no folder \./no/such/place"):
        from_pretrained("./no/such/place")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(JariloError, match=r"pip install '\.\[text\]'"):
        from_pretrained("someone/tiny")


def test_no_weight_that_a_file_holds_is_drawn_first(monkeypatch, tmp_path):
    monkeypatch.delattr(Filling, "draw")
    wf = from_pretrained(checkpoint("gpt2", "causal"), **QUIET)
    wf.save(tmp_path / "saved")
    np.testing.assert_array_equal(load(tmp_path / "saved", **QUIET).predict(IDS), wf.predict(IDS))


def test_a_classifier_keeps_the_order_of_its_classes(tmp_path):
    from_pretrained(checkpoint("bert", "classifier")).save(tmp_path / "saved")
    wf = load(tmp_path / "saved", **QUIET)
    assert wf.classes.tolist() == CLASSES
    odds = np.exp(wf.predict(IDS))
    chances, labels = odds / odds.sum(1, keepdims=True), ["no", "no", "yes", "no", "yes"]
    expected = -np.log(chances[range(5), [1, 1, 0, 1, 0]]).mean()
    assert wf.evaluate(IDS, labels)["loss"] == pytest.approx(expected, 1e-5)
    wf.fit(IDS, labels, lr=0, steps=1)
    np.testing.assert_allclose(wf.predict(IDS), chances, atol=1e-6)
    with pytest.raises(JariloError, match="'never' is none of the classes"):
        wf.fit(IDS, ["never", *labels[1:]])


@pytest.mark.parametrize(("labels", "places"), [([1, 2], [0, 1]), ([0, 2], [0, 2])])
def test_classes_that_are_numbers_keep_their_outputs(labels, places):
    stars = {"id2label": {"0": "1", "1": "2", "2": "3"}}
    wf = from_pretrained(checkpoint("bert", "classifier", **stars), **QUIET)
    odds = np.exp(wf.predict(IDS[:2]))
    expected = -np.log(odds[range(2), places] / odds.sum(1)).mean()
    assert wf.evaluate(IDS[:2], labels)["loss"] == pytest.approx(expected, 1e-5)


def test_a_new_head_replaces_the_scores_and_keeps_the_rest():
    folder = checkpoint("distilbert", "classifier")
    own, new = from_pretrained(folder, **QUIET), from_pretrained(folder, head=3, **QUIET)
    assert new.classes is None
    for layer, is_same in {"pre_classifier": True, "classifier": False}.items():
        assert np.array_equal(*(x.predict(IDS, layer=layer) for x in (own, new))) == is_same
    assert logits(folder, head="none").shape == (*IDS.shape, WIDTH)


def test_texts_are_cut_to_the_positions_that_roberta_can_use():
    wf = from_pretrained(checkpoint("roberta"), **QUIET)
    assert wf.predict(["a" * 100]).shape == (1, POSITIONS - 2, WIDTH)


def as_sentence_model(folder, modules, pooling, length=None):
    copied(checkpoint("bert"), folder)
    kinds = [{"type": f"sentence_transformers.models.{x}"} for x in ("Transformer", *modules)]
    (folder / "modules.json").write_text(json.dumps(kinds))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": length}))
    (folder / "1_Pooling").mkdir()
    modes = {f"pooling_mode_{name}": True for name in pooling}
    (folder / "1_Pooling/config.json").write_text(json.dumps(modes))
    return from_pretrained(folder, **QUIET)


def test_sentence_vectors_follow_the_folder_also_after_an_export(tmp_path):
    wf = as_sentence_model(tmp_path / "x", ["Pooling"], ["max_tokens", "cls_token"], length=6)
    (states,) = wf.predict(["abcd"])
    expected = [np.concatenate([states[0], states.max(0)])] * 2
    np.testing.assert_allclose(wf.embed(["abcd", "abcdefgh"]), expected, atol=1e-6)
    assert wf.predict(["abcdefgh"]).shape[1] == 10
    wf.export(tmp_path / "again", format="huggingface")
    again = from_pretrained(tmp_path / "again", head=2, **QUIET)
    np.testing.assert_allclose(again.embed(["abcd", "abcdefgh"]), expected, atol=1e-6)
    assert again.embed([]).shape == (0, 2 * WIDTH)


def test_without_such_files_a_sentence_vector_is_the_mean():
    wf, ids = from_pretrained(checkpoint("gpt2"), **QUIET), ragged_ids([3, 0, 5])
    expected = wf.predict(ids).sum(1) / [[3], [1], [5]]
    np.testing.assert_allclose(wf.embed(ids), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("modules", "pooling", "message"),
    [
        (["Pooling", "Dense"], ["mean_tokens"], "'Dense'"),
        (["Pooling"], ["weightedmean_tokens"], "pooling_mode_weightedmean_tokens"),
    ],
)
def test_a_step_of_sentence_vectors_that_we_lack_is_refused(modules, pooling, message, tmp_path):
    with pytest.raises(JariloError, match=f"gives no sentence vectors.*{message}"):
        as_sentence_model(tmp_path, modules, pooling).embed(["a"])
