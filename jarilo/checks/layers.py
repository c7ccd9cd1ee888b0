"""The rows for layers. Each runs a layer forward, and then its gradient unit backward."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from jarilo.checks.case import SINGLE, Case, Results, Trial
from jarilo.devices import Array, Shape
from jarilo.graph import Workflow
from jarilo.units import Add, All2All, Conv, Deconv, GradientUnit, Layer

_RESULTS = (
    *("output", "input_offset", "hits", "weights", "bias"),
    *("err_input", "err_output", "gradient_weights", "gradient_bias"),
    *("gradient_weights_with_moment", "accumulated_gradient_weights"),
)


@dataclass(frozen=True)
class LayerCase:
    """`gradient` holds keywords of the gradient unit; without any, it is the derived one.

    `inputs` is their number, or the shapes of those after the first.
    """

    name: str
    layer: Callable[..., Layer]
    input_shape: Shape
    settings: dict[str, Any]
    gradient: dict[str, Any] = field(default_factory=dict)
    inputs: int | list[Shape] = 1
    dtypes: tuple[str, ...] = Case.dtypes
    primary: bool = False

    def row(self) -> Case:
        return Case(self.name, self, self.dtypes, self.primary)

    def wire(self, trial: Trial) -> tuple[Layer, GradientUnit]:
        workflow = Workflow()
        layer = self.layer(workflow, **self.settings)
        count = self.inputs
        others = [self.input_shape] * (count - 1) if isinstance(count, int) else count
        arrays = [trial.normal(*shape) for shape in (self.input_shape, *others)]
        setattr(layer, *(("input", arrays[0]) if self.inputs == 1 else ("inputs", arrays)))
        layer.initialize(trial.device)
        if self.gradient:
            unit = layer.gradient_unit(workflow, layer, **self.gradient)
        else:
            unit = layer.gradient_unit.derive(workflow, layer, need_err_input=True)
        unit.err_output = trial.normal(*layer.output.shape)
        if unit.err_input_beta:
            unit.err_input = trial.normal(*self.input_shape)
        unit.initialize(trial.device)
        return layer, unit

    def __call__(self, trial: Trial) -> Results:
        layer, unit = self.wire(trial)
        # The second run meets whatever the first has left behind.
        for _ in range(2):
            layer.run()
            unit.run()
        found = [(name, getattr(owner, name, None)) for owner in (layer, unit) for name in _RESULTS]
        found += [(f"err_input {i}", x) for i, x in enumerate(getattr(unit, "err_inputs", []))]
        return {name: array.numpy() for name, array in found if isinstance(array, Array) and array}


def _kernels(n_kernels: int, kx: int, ky: int, **more: Any) -> dict[str, Any]:
    return {"n_kernels": n_kernels, "kx": kx, "ky": ky, **more}


BLEND: dict[str, Any] = {"err_input_alpha": 0.5, "err_input_beta": -2.0}
_WHOLE_RULE = {
    "learning_rate": 0.01,
    "learning_rate_bias": 0.02,
    "weights_decay": 0.3,
    "weights_decay_bias": 0.1,
    "l1_vs_l2": 0.4,
    "gradient_moment": 0.9,
    "factor_ortho": 0.5,
    "accumulate_gradient": True,
    "acc_alpha": 0.7,
    "acc_beta": 0.2,
    "gd_alpha": 0.6,
    "gd_beta": 0.3,
}

LAYER_CASES = [
    LayerCase("all2all", All2All, (17, 3, 5, 2), {"outputs": 37, "activation": "relu"}),
    LayerCase(
        "all2all, transposed",
        All2All,
        (5, 19),
        {"outputs": (3, 6), "activation": "scaled_tanh", "weights_transposed": True},
        {**BLEND, **_WHOLE_RULE},
    ),
    LayerCase("all2all, one deep row", All2All, (1, 3299), {"outputs": 1, "include_bias": False}),
    LayerCase(
        "conv",
        Conv,
        (3, 7, 9, 3),
        _kernels(11, 3, 5, padding=(1, 2, 0, 3), sliding=(2, 1), activation="softplus"),
    ),
    LayerCase(
        "conv, whole vectors", Conv, (1, 3, 4, 16), _kernels(16, 3, 2, padding=1, activation="relu")
    ),
    LayerCase(
        "conv, transposed",
        Conv,
        (2, 8, 6, 2),
        _kernels(9, 2, 3, sliding=(1, 2), weights_transposed=True, activation="sigmoid"),
        {**BLEND, **_WHOLE_RULE},
    ),
    LayerCase(
        "conv, gaps and wide padding",
        Conv,
        (2, 7, 8, 1),
        _kernels(3, 1, 2, padding=(4, 3, 1, 0), sliding=(3, 4), include_bias=False),
    ),
    LayerCase(
        "conv, many windows",
        Conv,
        (3, 35, 33, 1),
        _kernels(2, 2, 1, activation="tanh"),
        {"need_err_input": False, "apply_gradient": False},
    ),
    LayerCase(
        "conv, groups and dilation",
        Conv,
        (5, 13, 11, 4),
        _kernels(6, 3, 2, padding=(2, 1, 3, 0), sliding=(1, 2), groups=2, dilation=(2, 3))
        | {"activation": "gelu"},
        dtypes=SINGLE,
    ),
    LayerCase(
        "conv, depthwise",
        Conv,
        (2, 6, 9, 19),
        _kernels(19, 3, 2, padding=(1, 2, 0, 1), sliding=(2, 1), groups=19, dilation=(1, 2))
        | {"activation": "leaky_relu"},
        {**BLEND, "apply_gradient": False},
        primary=True,
    ),
    LayerCase(
        "deconv, safe padding",
        Deconv,
        (2, 5, 6, 16),
        _kernels(16, 4, 6, sliding=(2, 3), output_sample_shape=(10, 9, 3)),
    ),
    LayerCase(
        "deconv, hits",
        Deconv,
        (3, 4, 3, 7),
        _kernels(
            7,
            3,
            2,
            padding=(1, 0, 2, 1),
            sliding=(2, 3),
            output_sample_shape=(10, 5, 2),
            unsafe_padding=True,
            weights_transposed=True,
            include_bias=True,
        ),
        {**BLEND, **_WHOLE_RULE},
    ),
    LayerCase(
        "deconv, summed",
        Deconv,
        (2, 3, 4, 3),
        _kernels(3, 4, 4, padding=1, sliding=2, n_channels=9, average=False, activation="relu"),
    ),
    LayerCase("add", Add, (1, 1009), {}, inputs=2),
    LayerCase("add, three", Add, (3, 5, 17), {"activation": "tanh"}, inputs=3),
]

CASES = [case.row() for case in LAYER_CASES]
