"""What a net needs of a codec besides a small error: what is added to a spec, and what refused."""

from collections.abc import Sequence

import numpy as np

from jarilo.compression.planning.codec_plan import CodecPlan
from jarilo.compression.planning.pipeline import Pipeline
from jarilo.compression.stage_parts.power_step import Matrix
from jarilo.compression.stage_parts.sparse import Sparsifier
from jarilo.compression.stages import hadamard, powersgd
from jarilo.compression.tree import Tree
from jarilo.compression.wire.layout import Layout
from jarilo.devices import Shape, open_device
from jarilo.errors import JariloValueError
from jarilo.random import Purpose, Stream

# Of a factor's squared norm. The product of two keeps about the square of that.
LEAST_SHARE_OF_FACTORS = 0.2
_TRIALS = 4


def completed(tree: Tree, *, is_even: bool = False) -> Tree:
    """The tree that gradients go through. `is_even` says that its input's values are of like size.

    A few values of a gradient are far larger than the rest, and many are zero. A coarse grid with
    no level at zero sends the first too slowly, and the others as large values of a steady sign.
    A fresh rotation before it mends both.
    """
    stage, children = tree.stage.for_training(), dict(tree.children)
    if (key := tree.main_key or "") in children:
        children[key] = completed(children[key], is_even=is_even or stage.evens_values)
    tree = Tree(stage, children)
    needs_rotation = stage.needs_even_values and not is_even
    return Tree(hadamard.Hadamard(), {hadamard.KEY: tree}) if needs_rotation else tree


def check_factors(tree: Tree, shapes: Sequence[Shape]) -> None:
    """Raise if what follows PowerSGD leaves next to nothing of the product of its factors.

    Feedback cannot make up for that: the same factors come again, and the residual only grows.
    """
    stage, rest = tree.stage, tree.children.get(tree.main_key or "")
    while rest is not None and not isinstance(stage, powersgd.PowerSGD):
        stage, rest = rest.stage, rest.children.get(rest.main_key or "")
    if rest is None or not isinstance(stage, powersgd.PowerSGD):
        return
    advice = f"to send less, lower the rank, or use {stage} | eden(2)"
    if sparse := next((x for x in rest.stages() if isinstance(x, Sparsifier)), None):
        raise JariloValueError(
            f"a net does not train with {sparse.name} after {stage}, since what it picks of two "
            f"factors can have a product of zero: {advice}"
        )
    matrices = [Matrix.of(shape, stage.rank) for shape in shapes]
    size = max((m.left_size + m.right_size for m in matrices if m.rank), default=0)
    if size and (share := _kept_share(rest, size)) < LEAST_SHARE_OF_FACTORS:
        raise JariloValueError(
            f"a net does not train with {rest} after {stage}: it keeps {share:.0%} of factors of "
            f"{size:,} values, and so {share**2:.2%} of their product; {advice}"
        )


def _kept_share(tree: Tree, size: int) -> float:
    """Of the squared norm of normal values, in the trials that send any. It is measured, since a
    stage's bound is for the worst input, and a user's stage need have none.
    """
    x = Stream(0, Purpose.CODEC).normal(_TRIALS * size).astype(np.float32).reshape(_TRIALS, size)
    layout = Layout(tree, x.shape, [(size,)] * _TRIALS, x.dtype)
    plan = CodecPlan(Pipeline(layout, open_device("numpy")))
    pairs = zip(x, plan.decode(plan.encode(x, 1)).astype(np.float64), strict=True)
    shares = [(given @ y) ** 2 / (given @ given) / (y @ y) for given, y in pairs if y.any()]
    return float(np.mean(shares)) if shares else 1.0
