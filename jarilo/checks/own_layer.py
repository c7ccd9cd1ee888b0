"""check_layer: holds a user's layer and its gradient unit to the standard of Jarilo's own."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jarilo import validation
from jarilo.checks.case import Case, Results, Trial, compare
from jarilo.devices import Array, Device, KernelDevice, Shape, open_device
from jarilo.devices.device import KERNEL_SHAPES
from jarilo.errors import JariloError, JariloTypeError
from jarilo.graph import Workflow
from jarilo.units import GradientUnit, Layer

_STEP, _TOLERANCE, _DIRECTIONS = 1e-6, 1e-5, 3


def check_layer(
    kind: type[Layer],
    *input_shapes: Shape,
    settings: Mapping[str, Any] | None = None,
    backend: str | Device | None = None,
) -> list[str]:
    """Run `kind(workflow, **settings)` and its gradient unit on random inputs of these shapes.

    On numpy, the gradients must agree with finite differences. On `backend`, all results must
    agree with numpy's. Returns a line for each check, or raises a JariloError with all faults.
    """
    if not (isinstance(kind, type) and issubclass(kind, Layer)):
        raise JariloTypeError(f"check_layer takes a subclass of Layer, not {kind!r}")
    if not hasattr(kind, "gradient_unit"):
        raise JariloTypeError(
            f"{kind.__name__} has no gradient unit: write `class GD{kind.__name__}"
            f"(GradientUnit, of={kind.__name__})`"
        )
    if not input_shapes:
        raise JariloTypeError("check_layer needs the shape of each input, with the batch first")
    shapes = [validation.integers("an input's shape", shape) for shape in input_shapes]
    pair = _Pair(kind, shapes, settings or {})

    faults = {
        "numpy, against finite differences": list(pair.gradient_faults()),
        "numpy, with a spare row": list(pair.spare_row_faults()),
        "numpy, saved and rebuilt": list(pair.saving_faults()),
    }
    for device in _devices(backend) if pair.has_kernels() else ():
        for dtype in ("float32", "float64")[: 1 + device.traits.float64]:
            check = f"{device} with {device.traits.kernel_shape}-shaped kernels, in {dtype}"
            faults[check] = Case(kind.__name__, pair.results).mismatches(device, dtype)
    if lines := [f"{check}: {fault}" for check, found in faults.items() for fault in found]:
        raise JariloError("\n  ".join([f"{kind.__name__} fails its check:", *lines]))
    return list(faults)


def _devices(backend: str | Device | None) -> list[KernelDevice]:
    """An OpenCL device that is given by name is checked with kernels of both shapes."""
    devices = [open_device(backend)]
    if devices[0].backend == "ocl" and not isinstance(backend, Device):
        devices = [open_device(backend, kernel_shape=shape) for shape in KERNEL_SHAPES]
    return [device for device in devices if isinstance(device, KernelDevice)]


class _Source(Layer):
    """Stands for an earlier layer."""


@dataclass(frozen=True)
class _Pair:
    """A layer and its gradient unit, wired as a StandardWorkflow would wire them."""

    kind: type[Layer]
    shapes: Sequence[Shape]
    settings: Mapping[str, Any]

    def wire(self, trial: Trial, *, need_err_input: bool = True) -> tuple[Layer, GradientUnit]:
        workflow = Workflow()
        sources = [_Source(workflow) for _ in self.shapes]
        for source, shape in zip(sources, self.shapes, strict=True):
            source.output = trial.normal(*shape)
        layer = self.kind(workflow, **self.settings)(*sources)
        layer.prepare()
        # Initial values such as 0 and 1 would hide a forgotten term or factor.
        for array in (getattr(layer, name) for name in layer.parameter_names()):
            array.assign(array.numpy() + trial.normal(*array.shape).numpy() / 4)
        layer.initialize(trial.device)
        unit = self.kind.gradient_unit.derive(workflow, layer, need_err_input=need_err_input)
        unit.err_output = trial.normal(*layer.output.shape)
        unit.initialize(trial.device)
        return layer, unit

    def on_numpy(self) -> Trial:
        return Trial(self.kind.__name__, open_device("numpy"), np.float64)

    def has_kernels(self) -> bool:
        return not all(unit.force_numpy for unit in self.wire(self.on_numpy()))

    def results(self, trial: Trial) -> Results:
        results: Results = {}
        # The first layer of a net makes no err_input.
        for need_err_input, suffix in ((True, ""), (False, " without need_err_input")):
            layer, unit = self.wire(trial, need_err_input=need_err_input)
            made = _outcome(layer, unit, need_err_input=need_err_input)
            results |= {name + suffix: values for name, values in made.items()}
        layer, unit = self.wire(trial)
        _add_spare_row(layer, unit)
        results |= {f"{name} with a spare row": x for name, x in _outcome(layer, unit).items()}
        layer.minibatch.training = False
        layer.run()
        return results | {"output outside of training": layer.output.numpy()}

    def spare_row_faults(self) -> Iterator[str]:
        """A short minibatch has rows of zeros with no error, which must change nothing."""
        expected = _outcome(*self.wire(self.on_numpy()))
        layer, unit = self.wire(self.on_numpy())
        _add_spare_row(layer, unit)
        with np.errstate(all="ignore"):
            made = _outcome(layer, unit)
        for name, values in made.items():
            has_rows = name == "output" or name.startswith("err_")
            if not np.isfinite(values).all():
                yield f"{name} is not finite, if a row is all zeros"
            elif has_rows and name != "output" and values[-1].any():
                yield f"{name} is not zero for the spare row"
            elif compare(name, values[:-1] if has_rows else values, expected[name]):
                yield f"{name} changes: leave out the rows from minibatch.valid_rows on"

    def saving_faults(self) -> Iterator[str]:
        layer, _ = self.wire(self.on_numpy())
        try:
            saved = json.loads(json.dumps(layer.settings()))
        except (JariloError, TypeError) as error:
            yield f"its settings must be JSON values: {error}"
            return
        if lost := [name for name in self.settings if name not in saved]:
            yield f"{lost[0]} would be lost: name it among the constructor's parameters"
            return
        again, _ = replace(self, settings=saved).wire(self.on_numpy())
        again.restore({name: array.numpy() for name, array in layer.state().items()})
        layer.run()
        again.run()
        if compare("output", again.output.numpy(), layer.output.numpy()):
            yield f"rebuilt from {saved}, it gives another output: keep each keyword as it is given"

    def gradient_faults(self) -> Iterator[str]:
        """The output's product with err_output must change as the gradients say that it does."""
        layer, unit = self.wire(trial := self.on_numpy())
        variables = _variables(layer, unit, need_err_input=True)
        error_given = unit.err_output.numpy()
        if not np.array_equal(_outcome(layer, unit)["err_output"], error_given):
            yield "the gradient unit writes to err_output, which branches may share"

        def loss(variable: Array, values: Any) -> float:
            variable.assign(values)
            layer.run()
            return float(np.vdot(layer.output.numpy(), error_given))

        for name, (variable, made) in variables.items():
            start, gradient = variable.numpy(), made.numpy()
            for _ in range(_DIRECTIONS):
                way = trial.random.standard_normal(start.shape)
                high, low = (loss(variable, start + step * way) for step in (_STEP, -_STEP))
                slope, claimed = (high - low) / (2 * _STEP), float(np.vdot(gradient, way))
                rounding = 1e-13 * np.linalg.norm(layer.output.numpy()) / _STEP
                if not abs(claimed - slope) <= _TOLERANCE * np.linalg.norm(gradient) + rounding:
                    yield f"{name} gives a slope of {claimed:.6g}, where the output has {slope:.6g}"
                    break
            variable.assign(start)


def _outcome(layer: Layer, unit: GradientUnit, *, need_err_input: bool = True) -> Results:
    variables = _variables(layer, unit, need_err_input=need_err_input)
    for step in (layer, layer, unit, unit):  # A second run meets what the first has left.
        step.run()
    arrays = {name: gradient for name, (_, gradient) in variables.items()}
    arrays |= {name: getattr(layer, name) for name in ("output", *layer.statistic_names())}
    return {name: x.numpy() for name, x in (arrays | {"err_output": unit.err_output}).items()}


def _add_spare_row(layer: Layer, unit: GradientUnit) -> None:
    device, rows = layer.device, unit.err_output.shape[0]
    assert device is not None
    for array in (*(source.output for source in layer.sources), unit.err_output):
        values = array.numpy()
        array.clear()
        array.assign(np.concatenate([values, np.zeros_like(values[:1])]))
    layer.minibatch.valid_rows.assign(rows)
    layer.initialize(device)
    if layer.output.shape[0] != rows + 1:
        raise JariloError(f"{layer.label}: output_shape must follow the input's batch size")
    unit.initialize(device)


def _variables(
    layer: Layer, unit: GradientUnit, *, need_err_input: bool
) -> dict[str, tuple[Array, Array]]:
    """By the gradient's name, each Array that the output depends on, and its gradient."""
    pairs: dict[str, tuple[Array, Any]] = {
        f"gradient_{name}": (getattr(layer, name), getattr(unit, f"gradient_{name}", None))
        for name in layer.parameter_names()
    }
    for index, source in enumerate(layer.sources if need_err_input else ()):
        if (error := unit.err_input_for(index)) is not None:
            name = "err_input" if len(layer.sources) == 1 else f"err_input {index}"
            pairs[name] = source.output, error
    for name, (variable, gradient) in pairs.items():
        if not isinstance(gradient, Array) or gradient.shape != variable.shape:
            raise JariloError(
                f"{unit.label} must make {name}, an Array of shape {variable.shape}, "
                f"but has {gradient!r}"
            )
    return pairs
