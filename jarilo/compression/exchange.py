"""Exchange: simulated workers that send real messages, for gradients from anywhere."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.compression.aggregation import feedback as rules
from jarilo.compression.aggregation.aggregator import Aggregator
from jarilo.compression.aggregation.counters import Counters
from jarilo.compression.aggregation.scheme import Scheme
from jarilo.compression.codec import CodecLike, given_device
from jarilo.compression.wire.sizes import spans
from jarilo.devices import Array, Device
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.random import Purpose, Stream

Gradient = list[NDArray[Any]]  # one worker's tensors


class Exchange(Counters):
    """Workers that compress their gradients, each with draws and a memory of its own.

    >>> exchange = Exchange("topk(1)", workers=2)
    >>> exchange.step([np.array([4.0, 1.0]), np.array([1.0, -2.0])])
    array([ 2., -1.])

    The settings are those of GradientCompressor, and `feedback` may be "marina" too. It uses numpy
    unless given a `device`. Without `workers`, the first step tells their number.
    """

    def __init__(
        self,
        codec: CodecLike | None,
        *,
        feedback: str | None = "auto",
        workers: int | None = None,
        scope: str = "tensor",
        seed: int = 0,
        dense_steps: int = 0,
        dense_below: int = 0,
        device: Device | None = None,
    ) -> None:
        self._scheme = Scheme.of(
            codec,
            feedback,
            scope=scope,
            seed=seed,
            dense_steps=dense_steps,
            dense_below=dense_below,
            known=rules.SIMULATED_RULES,
        )
        self._device = given_device("an Exchange", device)
        self._count = None if workers is None else validation.integer("workers", workers)
        self._flats: list[Array] = []  # each worker's tensors, end to end
        self._dense_share = 1.0  # of MARINA's steps
        self._last: list[Gradient] | None = None  # MARINA's last finite gradients

    def step(self, gradients: Any, *, previous: Any = None) -> Any:
        """The mean gradient, as the workers' messages give it, in the form of the first worker's.

        Each worker has an array or a PyTorch tensor, or a list of them. `previous` is for MARINA:
        the gradients at the previous weights, on the same samples; by default, the last step's.
        """
        is_marina = self._scheme.rule is rules.Marina
        if previous is not None and not is_marina:
            raise JariloValueError(f"previous is for marina, not {self._scheme.rule.name}")
        workers = self._read("gradients", gradients)
        aggregator = self._aggregator or self._plan(workers)
        self._check_shapes("gradients", workers)
        is_dense = is_marina and self._prepare_marina(aggregator, previous)
        for flat, tensors in zip(self._flats, workers, strict=True):
            flat.assign(np.concatenate([tensor.ravel() for tensor in tensors]))
        aggregator.finish(dense=is_dense)
        mean = self._flats[0].numpy() / len(workers)
        if is_marina and np.isfinite(mean).all():
            self._last = [[tensor.copy() for tensor in tensors] for tensors in workers]
        places = spans([tensor.size for tensor in workers[0]])
        given = gradients[0] if _is_list(gradients[0]) else [gradients[0]]
        means = [
            _like(original, tensor, mean[place])
            for original, tensor, place in zip(given, workers[0], places, strict=True)
        ]
        return means if _is_list(gradients[0]) else means[0]

    def __getstate__(self) -> dict[str, Any]:
        if self._aggregator is not None:  # A copy's launches would work on this one's arrays.
            raise JariloTypeError("an Exchange cannot be copied or pickled after its first step")
        return vars(self)

    def _prepare_marina(self, aggregator: Aggregator, previous: Any) -> bool:
        """Whether the step is dense, which one coin decides for all."""
        before = self._last if previous is None else self._read("previous", previous)
        self._check_shapes("previous", before or [])
        coin = Stream(self._scheme.seed, Purpose.COIN, aggregator.steps).uniform(1)[0]
        if self._last is None or before is None or coin < self._dense_share:
            return True
        for worker, tensors in enumerate(before):
            for index, memory in aggregator.own_memory(worker):
                memory.assign(tensors[index])
        return False

    def _plan(self, workers: list[Gradient]) -> Aggregator:
        first = workers[0]
        self._check_shapes("gradients", workers, like=first)
        dtype = np.result_type(np.float32, *(tensor for own in workers for tensor in own))
        places = spans([tensor.size for tensor in first])
        flats = [Array.zeros(places[-1].stop, dtype) for _ in workers]
        arrays = [
            [flat.view(place.start, x.shape) for place, x in zip(places, first, strict=True)]
            for flat in flats
        ]
        aggregator = Aggregator(self._scheme, arrays, self._device)
        if self._scheme.rule is rules.Marina:
            sizes = [size for channel in aggregator.channels for size in channel.values[0].sizes]
            omega = max((rules.omega(self._scheme.tree, size) for size in sizes), default=0)
            self._dense_share = 1 / (1 + omega)
        self._aggregator, self._flats, self._count = aggregator, flats, len(workers)
        return aggregator

    def _read(self, name: str, workers: Any) -> list[Gradient]:
        if not isinstance(workers, list | tuple) and not getattr(workers, "ndim", 0):
            raise JariloTypeError(f"{name} must be a list with an entry for each worker")
        if not len(workers) or len(workers) != (self._count or len(workers)):
            raise JariloValueError(
                f"{name} must have an entry for each of {self._count or 'one or more'} workers, "
                f"not {len(workers)}"
            )
        return [
            [_as_numpy(x, f"{name} of worker {worker}") for x in (own if _is_list(own) else [own])]
            for worker, own in enumerate(workers)
        ]

    def _check_shapes(self, name: str, workers: list[Gradient], like: Any = None) -> None:
        expected = [x.shape for x in (self._aggregator.tensors if self._aggregator else like)]
        for worker, tensors in enumerate(workers):
            if (shapes := [tensor.shape for tensor in tensors]) != expected:
                raise JariloValueError(
                    f"{name} of worker {worker} have shapes {shapes}, and this exchange {expected}"
                )


def _is_list(gradient: Any) -> bool:
    """Whether it is a list of tensors. A list of numbers is one tensor."""
    if not isinstance(gradient, list | tuple):
        return False
    return any(hasattr(item, "shape") and not np.isscalar(item) for item in gradient)


def _is_torch(tensor: Any) -> bool:
    return hasattr(tensor, "detach") and hasattr(tensor, "new_tensor")


def _as_numpy(tensor: Any, name: str) -> NDArray[Any]:
    if _is_torch(tensor):
        tensor = tensor.detach().cpu()
        if tensor.is_floating_point() and tensor.element_size() < 4:  # numpy has no bfloat16.
            tensor = tensor.float()
    try:
        values = np.asarray(tensor)
    except (TypeError, ValueError, RuntimeError) as error:
        raise JariloTypeError(f"{name} must be arrays of numbers: {error}") from None
    if values.dtype.kind not in "biuf" or values.dtype.itemsize > 8:
        is_foreign = values.dtype == object and not values.ndim
        kind = type(tensor).__name__.removesuffix("Type") if is_foreign else values.dtype
        raise JariloTypeError(f"{name} must be real numbers, in an array or a list, not {kind}")
    return values if values.dtype.kind == "f" else values.astype(np.float64)


def _like(original: Any, tensor: NDArray[Any], values: NDArray[Any]) -> Any:
    """`values` in the shape and type of the `original`, and on its device."""
    values = values.reshape(tensor.shape).astype(tensor.dtype, copy=False)
    if _is_torch(original):
        return (original if original.is_floating_point() else original.double()).new_tensor(values)
    return values
