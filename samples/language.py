"""Trains a pretrained language model further, on a text or on the answers in chats."""

from jarilo import JariloError, StandardWorkflow, from_pretrained
from jarilo.data import read_corpus
from jarilo.data.corpus import read_text


def workflow(
    data: str | None = None,
    model: str = "HuggingFaceTB/SmolLM2-135M",
    lora: int = 0,
    context: int | None = None,
    validation: float = 0.0,
    test: float = 0.1,
    seed: int = 0,
    encoding: str | None = None,
) -> StandardWorkflow:
    """`lora` is a rank, and 0 trains all weights.

    A sample has up to `context` tokens: by default 256, or all the model's positions if fewer.
    """
    if data is None:
        raise JariloError("language needs --data, a text file or JSON Lines of text or messages")
    read_text(data, encoding)  # A wrong file is refused before the download.
    wf = from_pretrained(model, head="causal", lora=lora)
    if wf.tokenizer is None:
        raise JariloError(f"{model} has no tokenizer.json, so it takes no texts")
    wf.data = read_corpus(
        data,
        wf.tokenizer,
        context=context,
        validation=validation,
        test=test,
        seed=seed,
        encoding=encoding,
    )
    return wf
