"""The last layer of a language model: from each token's vector to a logit for every id."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.devices import Array, KernelDevice, Launch, Shape
from jarilo.errors import GraphError, JariloValueError
from jarilo.ops import Epilogue, Matmul
from jarilo.units.layers.declarations import Filling, Role, parameter, setting
from jarilo.units.layers.layer import Layer, Packed
from jarilo.units.layers.sequences import Sequences
from jarilo.units.layers.tokens import TokenEmbedding

# A product passes over the whole table for each chunk, which so many rows pay for.
_LEAST_CHUNK = 256
_CHUNK_LOGITS = 1 << 21


class _Unstored(Array):
    """A shape without values."""

    @property
    def mem(self) -> NDArray[Any]:
        return self.numpy()

    @mem.setter
    def mem(self, values: Any) -> None:
        self.numpy()

    def numpy(self) -> NDArray[Any]:
        raise JariloValueError("a Vocabulary stores no logits: predict gives them")


def _ids(name: str, value: Any) -> tuple[int, ...]:
    value = list(value) if isinstance(value, set | frozenset) else value
    is_empty = isinstance(value, list | tuple) and not value
    return () if is_empty else tuple(sorted({*validation.integers(name, value, least=0)}))


class Vocabulary(Layer, saved_as="Vocabulary"):
    """Gives each packed token a logit for every id of its TokenEmbedding, and ends the net.

    If `tied`, its `weights` are that embedding's. A "causal" `task` learns each next token. A
    "masked" one learns the tokens that `mask_id` hides: `mask_share` of all but the `special_ids`.

    `output` has a shape but no values. The loss, or `predict`, makes the logits of `chunk` tokens
    at a time.
    """

    packed, stores_output, result_attrs = Packed.ONLY, False, ()
    task: str = setting(validation.choice, "causal", options=("causal", "masked"))
    tied: bool = setting(validation.switch, True)
    include_bias: bool = setting(validation.switch, False)
    weights_stddev: float = setting(validation.number, 0.02, least=0)
    mask_id: int | None = setting(validation.integer, None, least=0)
    mask_share: float = setting(validation.number, 0.15, above=0, most=1)
    special_ids: tuple[int, ...] = setting(_ids, ())
    chunk: int | None = setting(validation.integer, None)
    weights: Array = parameter(
        Role.TABLE,
        lambda layer: (layer.n_ids, layer.input.shape[-1]),
        fill=lambda layer: Filling("gaussian", layer.weights_stddev),
    )
    bias: Array = parameter(Role.BIAS, lambda layer: (layer.n_ids,), fill=0, when="include_bias")
    n_ids: int
    sequences: Sequences
    _prediction: tuple[Matmul, list[Launch]] | None  # planned at its first use

    def link_inputs(self, sources: tuple[Layer, ...]) -> None:
        super().link_inputs(sources)
        embedding, self.output = _embedding_of(sources[0]), _Unstored()
        self.link_attrs(embedding, "n_ids", *["weights"] * self.tied)
        if self.tied and (width := self.input.shape[-1]) != embedding.outputs:
            raise JariloValueError(
                f"it is tied to {embedding.label}, whose vectors have {embedding.outputs} values, "
                f"but its input has {width}: make them alike, or set tied=False"
            )

    @property
    def embedding(self) -> TokenEmbedding:
        return _embedding_of(self)

    def output_shape(self) -> Shape:
        count = self.n_ids
        if (largest := max(self.mask_id or 0, 0, *self.special_ids)) >= count:
            raise JariloValueError(f"the ids go up to {count - 1}, so none is {largest}")
        if self.task == "causal" and self.mask_id is not None:
            raise JariloValueError('mask_id goes with task="masked"')
        return *self.input.shape[:2], count

    def check_causal(self) -> None:
        """A net that sees the next token would only learn to copy it."""
        before: dict[Layer, None] = {}
        pending = [*self.sources]
        for layer in pending:
            if not getattr(layer, "causal", True):
                raise GraphError(
                    f"{self.label} learns the next token, which {layer.label} can see: give that "
                    'causal=True, or this task="masked"'
                )
            pending += [x for x in layer.sources if x not in before]
            before |= dict.fromkeys(layer.sources)

    def chunk_for(self, tokens: int) -> int:
        """How many of these tokens have logits at a time."""
        return min(self.chunk or max(_CHUNK_LOGITS // self.output.shape[-1], _LEAST_CHUNK), tokens)

    def product(self, vectors: Array, logits: Array, valid_rows: Array | None = None) -> Matmul:
        """From (tokens, width) to (tokens, ids)."""
        epilogue = Epilogue(bias=self.bias if self.include_bias else None)
        operands = vectors, self.weights, logits, epilogue
        return Matmul(*operands, transpose_b=True, valid_rows=valid_rows, bfloat16=self.in_bfloat16)

    def logits(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """The same for arrays on the host. The layer's device does the work."""
        product, launches = self._prediction = self._prediction or self._plan_prediction()
        assert product.valid_rows is not None
        logits = np.empty((len(vectors), self.output.shape[-1]), self.output.dtype)
        for start in range(0, len(vectors), chunk := product.a.shape[0]):
            part = vectors[start : start + chunk]
            product.a.view(0, part.shape).assign(part)
            product.valid_rows.assign(len(part))
            for launch in launches:
                launch()
            made = logits[start : start + chunk]
            made[:] = product.out.view(0, made.shape).numpy()
        return logits

    def output_values(self) -> NDArray[Any]:
        """Only of the samples that are in use."""
        samples, longest, ids = self.output.shape
        samples, count = self.minibatch.rows_in_use(samples), self.sequences.count.numpy().item()
        logits = self.logits(self.input.numpy().reshape(-1, self.input.shape[-1])[:count])
        if count < samples * longest:
            tokens, logits = logits, np.zeros((samples * longest, ids), logits.dtype)
            logits[self.sequences.places.numpy().ravel()[:count]] = tokens
        return logits.reshape(samples, longest, ids)

    def state(self) -> dict[str, Any]:
        """A tied table is saved once, with its embedding."""
        return {name: x for name, x in super().state().items() if name == "bias" or not self.tied}

    def prepare(self) -> None:
        super().prepare()
        self._prediction = None

    def _plan_prediction(self) -> tuple[Matmul, list[Launch]]:
        chunk = self.chunk_for(self.input.size // self.input.shape[-1])
        a, out = (Array.zeros((chunk, x.shape[-1]), x.dtype) for x in (self.input, self.output))
        product = self.product(a, out, Array.zeros(1, np.int32))
        on_device = isinstance(self.device, KernelDevice) and not self.force_numpy
        return product, product.plan(self.kernel_device) if on_device else [product.compute]

    def numpy_run(self) -> None:
        pass

    def kernel_init(self) -> None:
        pass


def _embedding_of(layer: Layer) -> TokenEmbedding:
    while not isinstance(layer, TokenEmbedding):
        if not (packed := [x for x in layer.sources if x.output_sequences() is not None]):
            raise GraphError("it takes packed tokens: begin the net with a TokenEmbedding")
        layer = packed[0]
    return layer
