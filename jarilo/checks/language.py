"""The rows for a Vocabulary with its loss, and for the masks of its training."""

from functools import partial
from typing import Any

import numpy as np

from jarilo.checks.case import SINGLE, Case, Results, Trial
from jarilo.devices import Array
from jarilo.graph import Workflow
from jarilo.units import Layer, TokenEmbedding, Vocabulary
from jarilo.units.loaders.masking import Masking, TokenMasker
from jarilo.units.losses.vocabulary import EvaluatorTokens

_ROWS, _LONGEST, _IDS, _WIDTH = 5, 9, 67, 19


def _ids(trial: Trial, count: int, longest: int = _LONGEST) -> Any:
    """One sequence is whole, one is empty, and the others have holes."""
    ids = trial.random.integers(0, count, (_ROWS, longest), np.int32)
    ids[2:][trial.random.random((_ROWS - 2, longest)) < 0.3] = ids[1] = -1
    return ids


def _head(trial: Trial, *, task: str, weighted: bool) -> Results:
    """Steps with three chunks in use, with none, and with a part of one; then an evaluation."""
    source = Layer(workflow := Workflow())
    source.output = Array(ids := _ids(trial, _IDS))
    words = TokenEmbedding(workflow, n_ids=_IDS, outputs=_WIDTH)
    words.weights = trial.normal(_IDS, _WIDTH)
    head = Vocabulary(workflow, task=task, include_bias=True, chunk=11)
    head(words(source))
    head.bias = trial.normal(_IDS)
    loss = EvaluatorTokens(workflow, head, label_smoothing=0.1 * weighted)
    loss.output, loss.sequences = head.input, head.sequences
    loss.labels = Array(np.where(trial.random.random(ids.shape) < 0.9, ids, -1))
    loss.need_err_output, loss.trained = True, ("weights", "bias")
    loss.count = Array(np.full(1, 12.5, trial.dtype))
    if weighted:
        loss.weight, loss.class_weights = 0.3, Array(np.abs(trial.normal(_IDS)))
        loss.sample_weights = Array(np.array([2, 1, 0, 0.5, 3], trial.dtype))
    for unit in (words, head, loss):
        unit.initialize(trial.device)
    results = {}
    for step, rows in enumerate((_ROWS, 0, 1, _ROWS)):
        words.minibatch.valid_rows.assign(rows)
        loss.training = step < 3
        words.run()
        loss.run()
        results[f"err_output {step}"] = head.sequences.padded(loss.err_output)
        results[f"gradient_weights {step}"] = loss.gradient_weights.numpy()
        results[f"gradient_bias {step}"] = loss.gradient_bias.numpy()
    totals = {f"totals {column}": x for column, x in enumerate(loss.totals.numpy().T)}
    return results | totals | {"logits": head.output_values()}


def _masks(trial: Trial) -> Results:
    masker, ids = TokenMasker(None, masking=Masking(13, 4, (0, 1, 4, 12), 0.4)), _ids(trial, 13, 77)
    masker.ids, masker.labels = Array(ids), Array(ids)
    masker.position, masker.seed = Array(np.array([3, 11], np.int32)), 2**40 + 5
    masker.training, results = True, {}
    masker.initialize(trial.device)
    for masker.training in (True, False):
        masker.ids.assign(ids)
        masker.run()
        results[f"ids, {masker.training=}"] = masker.ids.numpy()
        results[f"labels, {masker.training=}"] = masker.labels.numpy()
    return results


CASES = [
    Case("vocabulary, next tokens", partial(_head, task="causal", weighted=False), primary=True),
    Case("vocabulary, given labels", partial(_head, task="masked", weighted=True), SINGLE),
    Case("token masks", _masks, SINGLE, primary=True),
]
