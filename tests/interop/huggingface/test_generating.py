"""Greedy generation by tiny checkpoints, against transformers."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

from jarilo import JariloError, from_pretrained
from tests.interop.checkpoints import (
    DECODERS,
    POSITIONS,
    VOCABULARY,
    checkpoint,
    oracle,
    ragged_ids,
)

CHAT = [{"role": "user", "content": "why?"}]


def lively(folder, family, **config):
    """With its biases, a random checkpoint would repeat one token whatever came before."""
    shutil.copytree(checkpoint(family, "causal", tie_word_embeddings=False, **config), folder)
    arrays = load_file(file := folder / "model.safetensors")
    changed = {name: x / 10 if name.endswith("bias") else x for name, x in arrays.items()}
    save_file(changed, file, {"format": "pt"})
    return folder


def theirs(model, ids, count, **settings):
    ids = torch.tensor([ids], dtype=torch.long)
    how = {"max_new_tokens": count, "do_sample": False, "attention_mask": torch.ones_like(ids)}
    return model.generate(ids, **how, **settings)[0, ids.shape[1] :].tolist()


@pytest.mark.parametrize("family", DECODERS)
def test_the_text_is_the_same(family, tmp_path):
    folder = lively(tmp_path / family, family)
    ours, model = from_pretrained(folder, backend="numpy"), oracle(folder)
    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(folder), []
    for prompt in "", "a", "a prompt of several blocks", *[CHAT] * (family == "llama"):
        if prompt is CHAT:
            ids = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
        else:
            ids = tokenizer.encode(prompt) or [model.config.bos_token_id]
        texts.append(tokenizer.decode(theirs(model, ids, 30), skip_special_tokens=True))
        assert ours.generate(prompt, tokens=30) == texts[-1]
    assert len(set("".join(texts))) > 5


def test_it_stops_at_the_checkpoints_own_end_tokens(tmp_path):
    whole = theirs(oracle(lively(tmp_path / "plain", "llama")), [9, 8], 30, eos_token_id=None)
    ends = [VOCABULARY, list(dict.fromkeys(whole))[-1]]
    folder = lively(tmp_path / "ending", "llama", eos_token_id=ends)
    ids = from_pretrained(folder, backend="numpy").generate([9, 8], tokens=30).tolist()
    assert ids == theirs(oracle(folder), [9, 8], 30)[:-1] == whole[: whole.index(ends[1])] != []


@pytest.mark.parametrize("family", DECODERS)
def test_lora_takes_part(family):
    wf = from_pretrained(checkpoint(family, "causal"), lora=2, backend="numpy", progress=False)
    before = wf.generate([7], tokens=12, end=()).tolist()
    wf.fit(ragged_ids(), steps=5, lr=0.3, optimizer="adamw")
    ids = wf.generate([7], tokens=12, end=()).tolist()
    assert ids == wf.predict(np.array([[7, *ids[:-1]]]))[0].argmax(1).tolist() != before


@pytest.mark.parametrize("family", DECODERS)
def test_the_positions_are_the_checkpoints(family):
    wf = from_pretrained(checkpoint(family, "causal"), backend="numpy")
    assert len(wf.generate([7] * (POSITIONS - 2), end=())) == 3
    with pytest.raises(JariloError, match=f"the model has {POSITIONS} positions"):
        wf.generate("a" * (POSITIONS + 1))
