"""Fine-tunes a pretrained transformer to tell a table's labels from its texts."""

from pathlib import Path

from jarilo import JariloError, StandardWorkflow, from_pretrained, load
from jarilo import validation as checked
from jarilo.data import read_texts
from jarilo.units import All2All, TokenPooling, Vocabulary


def classifier(model: str, classes: int, lora: int, batch_size: int) -> StandardWorkflow:
    """`model` is a checkpoint, or the folder of a run of `masked`."""
    if not Path(str(model), "last.safetensors").is_file():
        return from_pretrained(model, head=classes, lora=lora, batch_size=batch_size)
    wf = load(model, batch_size=batch_size)
    if wf.model.origin is not None:
        raise JariloError(f"{model} began as a checkpoint: export it with --format huggingface")
    if lora or not isinstance(wf.layers[-1], Vocabulary):
        raise JariloError("of runs, text takes only those of masked, and those without lora")
    All2All(wf, outputs=classes)(TokenPooling(wf)(wf.remove_head()))
    return wf


def workflow(
    data: str | None = None,
    model: str = "sentence-transformers/all-MiniLM-L6-v2",
    text: str | int | None = None,
    label: str | int | None = None,
    length: int | None = None,
    lora: int = 0,
    validation: float = 0.0,
    test: float | None = None,
    seed: int = 0,
    keep_case: bool = False,
    separator: str | None = None,
    encoding: str | None = None,
    header: bool | int | None = None,
) -> StandardWorkflow:
    """`text` and `label` name columns. Texts are cut to `length` tokens, or the model's positions.

    Unless `data` is a folder with a test table, a fifth of the rows is held out for that.
    """
    if data is None:
        raise JariloError("text needs --data, a table or a folder with train and test tables")
    table = read_texts(
        data,
        text=text,
        label=label,
        keep_case=keep_case,
        separator=separator,
        encoding=encoding,
        header=header,
    )
    rows = len(table.splits["train"][0])
    wf = classifier(model, len(table.classes), lora, min(max(rows // 32, 8), 32))
    if (tokenizer := wf.tokenizer) is None:
        raise JariloError(f"{model} has no tokenizer.json, so it takes no texts")
    if length is not None:
        tokenizer.max_length = checked.integer("length", length, most=tokenizer.max_length)
    if test is None:
        test = 0.0 if "test" in table.splits else 0.2
    wf.data = table.tokenized(tokenizer, validation=validation, test=test, seed=seed)
    return wf
