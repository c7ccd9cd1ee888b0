import pytest

from jarilo import from_pretrained
from tests.interop.checkpoints import checkpoint, ragged_ids


def llama():
    return checkpoint("llama", "causal", tie_word_embeddings=False)


@pytest.mark.parametrize(
    ("flags", "prompt", "settings"),
    [
        ([], "why?", {}),
        (["--chat"], [{"role": "user", "content": "why?"}], {}),
        (["--temperature", 3, "--seed", 5], "why?", {"temperature": 3, "seed": 5}),
        (["--top-k", 9, "--top-p", 0.9], "why?", {"top_k": 9, "top_p": 0.9}),
    ],
)
def test_it_prints_only_the_continuation(jarilo, flags, prompt, settings):
    text = from_pretrained(llama()).generate(prompt, tokens=9, **settings)
    result = jarilo("generate", llama(), "why?", "--tokens", 9, *flags)
    assert (result.status, result.out) == (0, f"{text}\n")
    assert text


def test_a_run_generates_by_its_own_weights(jarilo):
    wf = from_pretrained(llama(), lora=2, progress=False)
    before = wf.generate("a", tokens=9)
    wf.fit(ragged_ids(), steps=3, lr=0.3, optimizer="adamw", out="run")
    text = wf.generate("a", tokens=9)
    assert jarilo("generate", "run", "a", "--tokens", 9).out == f"{text}\n" != f"{before}\n"


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        (("bert", "masked"), [], "it is an encoder"),
        (("gpt2", "classifier"), [], "gives no logits"),
        (("gpt2", "causal"), ["--chat"], "no chat template"),
        (("gpt2", "causal"), ["--tokens", 71], "at most 70 tokens can follow"),
        (("gpt2", "causal"), ["--temperature", "nan"], "temperature must be"),
    ],
)
def test_bad_input_prints_no_text(jarilo, model, flags, message):
    result = jarilo("generate", checkpoint(*model), "a", *flags)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
