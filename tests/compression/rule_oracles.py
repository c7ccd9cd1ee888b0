"""The feedback rules in plain numpy, as the papers write them, for sums and not means."""

import numpy as np

SHAPES = [(3, 7), (1,), (90, 4), (0,), (40,)]
SIZES = [int(np.prod(shape)) for shape in SHAPES]
SIZE = sum(SIZES)


def gradients(step, workers, dtype=np.float64):
    """A row for each worker. Each has a lean of its own, as on unlike shards."""
    leans = np.random.default_rng(99).standard_normal((workers, SIZE))
    return (leans + np.random.default_rng(step).standard_normal((workers, SIZE))).astype(dtype)


def tensors(flat, shapes=SHAPES):
    ends = np.cumsum([int(np.prod(shape)) for shape in shapes])
    return [x.reshape(shape) for x, shape in zip(np.split(flat, ends), shapes, strict=False)]


def top_share(share, edges=()):
    """Top-k of each tensor, or of each piece of one that the `edges` leave."""
    ends = sorted({*np.cumsum(SIZES)[:-1].tolist(), *edges})

    def top(x):
        k = max(int(share * x.size + 1e-9), 1)
        return np.where(np.argsort(np.argsort(-np.abs(x), kind="stable")) < k, x, 0)

    return lambda flat: np.concatenate([top(piece) for piece in np.split(flat, ends)])


class Rules:
    """`compress` takes and gives a flat vector. With `two_way`, a server compresses the sum too."""

    def __init__(self, rule, compress, workers, *, dense_steps=0, two_way=False):
        self.rule, self.compress, self.two_way = rule, compress, two_way
        self.dense_steps = max(dense_steps, rule == "ef21")
        self.own, self.estimate, self.server = np.zeros((workers, SIZE)), 0, 0

    def step(self, gradients):
        compress = np.copy if self.dense_steps > 0 else self.compress
        self.dense_steps -= 1
        wanted = gradients + {"none": 0, "ef": self.own, "ef21": -self.own}[self.rule]
        sent = np.array([compress(row) for row in wanted])
        total = sent.sum(axis=0)
        if self.two_way:
            corrected = total + self.server
            total = compress(corrected)
            self.server = 0 if self.rule == "none" else corrected - total
        if self.rule == "ef21":
            self.own, self.estimate = self.own + sent, self.estimate + total
            return self.estimate
        self.own = wanted - sent
        return total
