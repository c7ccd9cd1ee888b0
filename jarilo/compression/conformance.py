"""check_stage: holds a user's stage, or any codec, to what it declares."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.compression.codec import Codec, CodecLike
from jarilo.compression.planning.codec_plan import round_trips
from jarilo.compression.spec import parse
from jarilo.compression.tensor_encoding import as_encoder
from jarilo.compression.tree import Tree
from jarilo.devices import Device, KernelDevice
from jarilo.errors import JariloError

Faults = Iterator[str]

_SHAPE = (6, 10)
_SIZE = math.prod(_SHAPE)
_ROUNDING = 1e-5  # relative to the input's norm
_SIGMAS = 5
_MOST_OMEGA = 100  # above which a mean takes too many trials


def check_stage(codec: CodecLike, device: Device | None = None, *, trials: int = 200) -> list[str]:
    """Try a stage, or a whole codec, on seeded inputs. More `trials` find a smaller bias.

    On a `device`, it must also agree with numpy. Returns the names of the checks that apply, or
    raises a JariloError with all faults. Passing is evidence, and no proof, of a bound.
    """
    given = Codec(codec, device)
    subject = _Subject(given.tree, validation.integer("trials", trials, least=100))
    checks: dict[str, Callable[[], Faults]] = {"round trip": subject.round_trip}
    if given.is_unbiased and subject.has_steady_mean:
        checks["bias"] = subject.bias
    if subject.limit is not None and subject.has_steady_mean:
        checks["bound"] = subject.bound
    if subject.tree.stage.commutes_with_sum:
        checks["commuting with sum"] = subject.commuting
    checks |= {"error feedback": subject.contraction, "edge inputs": subject.edges}
    if isinstance(device, KernelDevice):
        checks[f"agreement of {device} with numpy"] = lambda: subject.agreement(device)
    if lines := [f"{name}: {fault}" for name, check in checks.items() for fault in _run(check)]:
        raise JariloError("\n  ".join([f"{subject.tree} fails its check:", *lines]))
    return list(checks)


def _run(check: Callable[[], Faults]) -> list[str]:
    faults: list[str] = []
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        try:
            faults += check()
        except Exception as error:  # It is the user's code that raises.
            faults.append(f"raises {type(error).__name__}: {error}")
    return faults


class _Subject:
    def __init__(self, tree: Tree, trials: int) -> None:
        self.tree, self._host = tree, Codec(tree)
        omega, alpha = tree.omega(_SIZE), tree.alpha(_SIZE)
        self.limit = omega if alpha is None else 1 - alpha
        # A large omega may stem from rare draws, which must come up often enough to be seen.
        self.has_steady_mean = (omega or 0) <= _MOST_OMEGA
        self._trials = max(trials, math.ceil(25 * omega) if omega and self.has_steady_mean else 0)

    def round_trip(self) -> Faults:
        if set(parse(self.tree.spec).stages()) != set(self.tree.stages()):
            yield "its spec gives other stages; each argument must be a number or a switch"
        for dtype in np.float32, np.float64:
            x = _normal((3, 7, 13)).astype(dtype)
            message = self._host.encode(x, seed=1)
            decoded = self._host.decode(message)
            if not np.isfinite(decoded).all():
                yield f"normal values of {x.dtype} decode to NaN or infinity"
            if self._host.encode(x, seed=1) != message:
                yield "one seed gives two messages; draw only from params.own or params.shared"
                return
            self._host.encode(3 * x[::-1], seed=2)
            if not np.array_equal(Codec(self.tree).decode(message), decoded, equal_nan=True):
                yield "a message decodes in two ways; all that decode needs must be an output"
                return
        x = _normal(_SHAPE)
        decoded = x.ravel() + self._errors["normal values"]
        if decoded.any() and not decoded.mean(axis=0) @ x.ravel() > 0:
            yield "what it decodes does not point the way of its input"

    def bias(self) -> Faults:
        for name, errors in self._errors.items():
            x = _INPUTS[name].ravel()
            if bias := _bias(errors / _norm(x)):
                advice = "; draw from params.own" if (errors == errors[0]).all() else ""
                yield f"is_biased is False, but the mean of {name} is off by {bias:.2g}{advice}"
        # A wrong factor shows much sooner along the input than among all directions.
        x = _normal(_SHAPE).ravel()
        gains = self._errors["normal values"] @ x / (x @ x)
        if abs(gains.mean()) > _ROUNDING + _chance(gains):
            yield f"is_biased is False, but values come back times {1 + gains.mean():.3g}"

    def bound(self) -> Faults:
        assert self.limit is not None
        for name, errors in self._errors.items():
            if found := _excess(errors, _INPUTS[name], self.limit):
                yield f"the error of {name} is {found:.3g}, and error_bound says {self.limit:.3g}"

    def commuting(self) -> Faults:
        encoder = as_encoder(self.tree)
        encoding, decoding = encoder.get_params(encoder.initial_state(_SHAPE))
        senders = [encoder.encode(x, encoding) for x in _normal((3, *_SHAPE))]
        shapes = senders[0][2]
        apart = sum(encoder.decode(encoded, decoding, own) for encoded, _, own in senders)
        parts = [encoder.decode_before_sum(encoded, decoding, own) for encoded, _, own in senders]
        together = encoder.decode_after_sum(_added(parts), decoding, len(parts), shapes)
        if not _norm(together - apart) <= _ROUNDING * _norm(apart):
            yield "commutes_with_sum is True, but a sum of encodings decodes to another sum"

    def contraction(self) -> Faults:
        x = _normal(_SHAPE)
        if found := _excess(self._try(x, 50, contracts=True), x, 1):
            yield f"the error is {found:.3g} times the input, so the residual would grow"

    def edges(self) -> Faults:
        # A fixed range need have no level at zero.
        keeps_zero = all(getattr(stage, "lo", None) is None for stage in self.tree.stages())
        for name, x in _EDGES.items():
            yield from (f"{name}: {fault}" for fault in _run(partial(self._edge, x, keeps_zero)))
        if self.limit is None or not self.has_steady_mean:
            return
        for scale in 1e-25, 1e25:
            x = (scale * _normal(_SHAPE)).astype(np.float32)
            if found := _excess(self._try(x, self._trials // 4), x, self.limit):
                yield f"at a scale of {scale:g} the error is {found:.3g}, above error_bound"

    def agreement(self, device: KernelDevice) -> Faults:
        other = Codec(self.tree, device)
        for dtype in (np.float32, np.float64)[: 1 + device.traits.float64]:
            x = _normal((70, 130)).astype(dtype)
            ours, theirs = self._host.encode(x, seed=3), other.encode(x, seed=3)
            expected, rounding = self._host.decode(ours), _ROUNDING * _norm(x)
            if not _norm(other.decode(ours) - expected) <= rounding:
                yield f"it decodes numpy's message of {x.dtype} to other values"
            # Now and then a value is rounded the other way.
            allowed = rounding + _norm(expected - x) / 10
            if not _norm(self._host.decode(theirs) - expected) <= allowed:
                yield f"its message of {x.dtype} holds other values than numpy's"

    def _edge(self, x: NDArray[Any], keeps_zero: bool) -> Faults:
        decoded = self._host(x, seed=4)
        if not np.isfinite(decoded).all():
            yield "decodes to NaN or infinity"
        elif keeps_zero and decoded.any() and not x.any():
            yield "does not decode to zeros"

    @cached_property
    def _errors(self) -> dict[str, NDArray[Any]]:
        return {name: self._try(x, self._trials) for name, x in _INPUTS.items()}

    def _try(self, x: NDArray[Any], trials: int, *, contracts: bool = False) -> NDArray[Any]:
        """A row of errors for each trial."""
        decoded = round_trips(self.tree, np.stack([x] * trials), 5, contracts=contracts)
        return decoded - x.ravel().astype(float)


def _bias(errors: NDArray[Any]) -> float | None:
    """The length of the mean error, if that is clearly above zero."""
    # Without bias, the products of two trials' errors have a mean of zero.
    pairs, squares = len(errors) * (len(errors) - 1), np.square(errors).sum(axis=1)
    product = (np.square(errors.sum(axis=0)).sum() - squares.sum()) / pairs
    power = (np.square(errors.T @ errors).sum() - np.square(squares).sum()) / pairs
    # At worst, their mean varies as the square of one normal variable does.
    allowed = (_SIGMAS**2 - 1) * math.sqrt(max(power, 0) / pairs) + _ROUNDING**2
    return math.sqrt(product) if product > allowed else None


def _chance(samples: NDArray[Any]) -> float:
    """How far their mean may stray by chance."""
    return float(_SIGMAS * samples.std() / math.sqrt(len(samples)))


def _excess(errors: NDArray[Any], x: NDArray[Any], limit: float) -> float | None:
    """The mean of |error|^2 / |x|^2, if it is clearly above the limit."""
    shares = np.square(errors / _norm(x)).sum(axis=1)
    allowed = limit * (1 + _ROUNDING) + _ROUNDING**2 + _chance(shares)
    return None if shares.mean() <= allowed else float(shares.mean())


def _added(parts: list[Any]) -> Any:
    if isinstance(parts[0], Mapping):
        return {key: _added([part[key] for part in parts]) for key in parts[0]}
    return np.sum(parts, axis=0)


def _norm(x: Any) -> float:
    return float(np.linalg.norm(np.asarray(x, float).ravel()))


def _normal(shape: tuple[int, ...]) -> NDArray[Any]:
    return np.random.default_rng(0).standard_normal(shape)


_INPUTS = {
    "normal values": _normal(_SHAPE),
    "values with outliers": _normal(_SHAPE) ** 5,
    "a constant": np.full(_SHAPE, -0.7),
    "one value among zeros": np.eye(1, _SIZE, 17).reshape(_SHAPE) * 1.3,
}
_EDGES = {
    name: np.asarray(x, np.float32)
    for name, x in {
        "an empty tensor": np.zeros((2, 0)),
        "a scalar": -1.5,
        "one zero": [0],
        "zeros": np.zeros((25, 40)),
        "a constant": np.full(1000, 3),
        "values near 1e-25": 1e-25 * _normal(_SHAPE),
        "values near 1e25": 1e25 * _normal(_SHAPE),
        "subnormal values": 1e-42 * _normal(_SHAPE),
        "4,099 values": _normal((4099,)),
    }.items()
}
