"""as_adaptive_encoding_stage: any stage, behind the interface of an adaptive one."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from numpy.typing import NDArray

from jarilo.compression import declarations
from jarilo.compression.params import Params
from jarilo.compression.stage import AdaptiveStage, Stage, StateAggregationMode, Tensors
from jarilo.compression.tree import Tree
from jarilo.compression.wire.outputs import Output
from jarilo.devices import Shape
from jarilo.errors import JariloTypeError


def as_adaptive_encoding_stage(stage: Stage) -> AdaptiveStage:
    """An adaptive stage as it is, and any other with an empty state, updates and modes."""
    stage = unwrapped(stage)
    return stage if isinstance(stage, AdaptiveStage) else _Stateless(stage)


def unwrapped(stage: Stage) -> Stage:
    """The checked stage, as it was before `as_adaptive_encoding_stage`."""
    if not isinstance(stage, Stage):
        raise JariloTypeError(f"expected a stage, such as Hadamard(), not {stage!r}")
    stage = stage.stage if isinstance(stage, _Stateless) else stage
    declarations.check_declarations(stage)
    return stage


def _passed_on(name: str) -> Any:
    return property(attrgetter(f"stage.{name}"))


@dataclass(frozen=True)
class _Stateless(AdaptiveStage):
    stage: Stage

    compressible_tensors_keys = _passed_on("compressible_tensors_keys")
    commutes_with_sum = _passed_on("commutes_with_sum")
    decode_needs_input_shape = _passed_on("decode_needs_input_shape")
    is_biased = _passed_on("is_biased")

    def __post_init__(self) -> None:
        self._keep("name", self.stage.name)

    @property
    def tree(self) -> Tree:
        return Tree(self.stage)

    def __str__(self) -> str:
        return str(self.stage)

    @property
    def state_update_aggregation_modes(self) -> dict[str, StateAggregationMode]:
        return {}

    def initial_state(self, shape: Shape = ()) -> Tensors:
        return {}

    def update_state(self, state: Tensors, reports: Tensors) -> Tensors:
        return {}

    def outputs(self, shape: Shape) -> Mapping[str, Output]:
        return self.stage.outputs(shape)

    def get_params(self, state: Mapping[str, Any] | None = None) -> tuple[Params, Params]:
        return self.stage.get_params()

    def encode(self, x: NDArray[Any], params: Params) -> tuple[Tensors, Tensors]:
        return self.stage.encode(x, params), {}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        return self.stage.decode(encoded, params, num_summands, shape)
