"""What trains a net that ends in a Vocabulary: its labels, its masks and its loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.lazy import LazySamples, Samples
from jarilo.errors import GraphError, JariloTypeError, JariloValueError
from jarilo.units import FullBatchLoader, Layer, Vocabulary
from jarilo.units.loaders.masking import Masking, TokenMasker
from jarilo.units.losses import Evaluator, EvaluatorSoftmax
from jarilo.units.losses.vocabulary import EvaluatorTokens

_TELLING_LABELS = 16  # So many do not all equal the next ids by chance.


def input_name(head: Vocabulary, inputs: Mapping[str, Layer]) -> str:
    """That of the input which has its ids."""
    for name, layer in inputs.items():
        if layer in head.embedding.sources:
            return name
    raise GraphError(f"to train {head.label}, its embedding must follow the net's input")


def labels_of(
    head: Vocabulary, ids: Samples, given: Samples | None, ignore: int | None
) -> Samples | None:
    """With -1 wherever nothing is scored, so that they can be counted alone. None draws masks."""
    if given is None and head.task == "masked":
        return None
    source = ids if given is None else given
    if source.dtype.kind not in "iuf":
        raise JariloTypeError(f"{head.label} takes ids for labels, not {source.dtype}")
    if source.shape != ids.shape:
        raise JariloValueError(
            f"{head.label} takes a label for each of a sample's {ids.shape[1]} ids, but they have "
            f"shape {source.shape[1:]}: give -1 where there is none"
        )
    dtype = np.result_type(source.dtype, np.int32)

    def read(rows: NDArray[Any]) -> NDArray[Any]:
        tokens = np.asarray(ids[rows])
        labels = np.asarray(tokens if given is None else given[rows]).astype(dtype)
        labels[(tokens < 0) | (labels == ignore)] = -1
        if head.task == "causal":
            _refuse_shifted(head, tokens, labels)
            labels[np.arange(len(rows)), (tokens >= 0).argmax(1)] = -1  # Nothing predicts these.
        return labels

    return LazySamples(read, np.arange(len(ids)), ids.shape[1:], dtype)


def _refuse_shifted(head: Vocabulary, ids: NDArray[Any], labels: NDArray[Any]) -> None:
    counts = (labels[:, :-1] >= 0) & (ids[:, 1:] >= 0)
    given, own, following = (x[counts] for x in (labels[:, :-1], ids[:, :-1], ids[:, 1:]))
    if (given == following).all() and (given != own).sum() >= _TELLING_LABELS:
        raise JariloValueError(
            f"each label is the next id, but {head.label} shifts them itself: give each label "
            "where its id is, or give none"
        )


def evaluator_for(head: Vocabulary, loss: Evaluator, *, has_labels: bool) -> EvaluatorTokens:
    """The unit that does the work of `loss`. It is in no workflow."""
    assert isinstance(loss, EvaluatorSoftmax)
    masking = None
    if head.task == "causal":
        head.check_causal()
    elif not has_labels:
        if head.mask_id is None:
            raise JariloValueError(f"{head.label} needs a mask_id to draw masks, or else labels")
        special = tuple(sorted({head.mask_id, *head.special_ids}))
        masking = Masking(head.n_ids, head.mask_id, special, head.mask_share)
    settings: dict[str, Any] = {"label_smoothing": loss.label_smoothing, "mean": loss.mean}
    unit = EvaluatorTokens(None, head, masking=masking, **settings)
    unit.weight = loss.weight
    return unit


def link(unit: EvaluatorTokens, loader: FullBatchLoader) -> EvaluatorTokens:
    """To its head, and with a masker between the loader and the net, if it draws masks."""
    unit.link_from(unit.head).link_attrs(unit.head, ("output", "input"), "sequences")
    unit.link_attrs(loader, "training")
    if unit.masking is not None:
        (source,) = unit.head.embedding.sources
        masker = TokenMasker(unit.workflow, masking=unit.masking).link_from(loader)
        masker.link_attrs(loader, "position", "seed", "training").link_attrs(unit, "labels")
        source.link_from(masker.link_attrs(source, ("ids", "output")))
    return unit
