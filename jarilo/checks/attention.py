"""The rows for attention's kernels: ragged sequences, of which one is empty."""

from functools import partial

import numpy as np

from jarilo.checks.case import SINGLE, Case, Results, Trial
from jarilo.devices import Array, KernelDevice
from jarilo.ops.attention import Attention, Draws, Gradients

_STARTS, _TOKENS, _LONGEST = [0, 37, 37, 38, 43], 45, 40


def _attend(heads: int, key_heads: int, width: int, causal: bool, trial: Trial) -> Results:
    operands = [trial.normal(_TOKENS, count * width) for count in (heads, key_heads, key_heads)]
    out, errors = (trial.normal(_TOKENS, heads * width) for _ in range(2))
    into = Gradients(*(trial.normal(*operand.shape) for operand in operands))
    for operand in (*operands, errors):
        operand.mem[_STARTS[-1] :] = np.nan  # Spare rows must not be read.
    queries, keys, values = operands
    starts, logs = Array(np.array(_STARTS, np.int32)), trial.normal(_TOKENS, heads)
    dropout = None if causal else Draws(0.25, 7, 3, Array(np.array([5, 2], np.int32)))
    op = Attention(queries, keys, values, starts, out, logs, width, _LONGEST, causal, dropout)
    if isinstance(device := trial.device, KernelDevice):
        for launch in (*op.plan(device), *op.plan_gradients(device, errors, into)):
            launch()
    else:
        op.compute()
        op.compute_gradients(errors, into)
    gradients = {f"{name}' gradient": x.numpy() for name, x in into._asdict().items()}
    return {"output": out.numpy(), "logs": logs.numpy(), **gradients}


CASES = [
    Case("attention, causal and grouped", partial(_attend, 4, 2, 5, True), primary=True),
    Case("attention with dropout", partial(_attend, 2, 2, 16, False), SINGLE),
]
