"""Finding the model in a loop that is wired by hand, by following its Arrays."""

from dataclasses import replace

from jarilo.data.dataset import OUTPUT
from jarilo.data.transforms import Transform
from jarilo.devices import Array
from jarilo.errors import GraphError
from jarilo.graph import Unit, Workflow
from jarilo.graph.unit import arrays_in
from jarilo.model import saving
from jarilo.model.loss import Loss, settings_of
from jarilo.model.model import Model
from jarilo.units import FullBatchLoader, Layer
from jarilo.units.layers.declarations import Buffer
from jarilo.units.losses import Evaluator
from jarilo.workflows.loop.training_graph import TrainingGraph


def trace(workflow: TrainingGraph) -> Model:
    """A model of twins of the layers between the loader and the evaluator, once initialized."""
    loader, evaluator = workflow.loader, workflow.decision.evaluator
    model = Model(
        {name: array.shape[1:] for name, array in loader.inputs.items()},
        input_dtype={name: array.dtype.name for name, array in loader.inputs.items()},
        loss=Loss(type(evaluator)(None, **settings_of(evaluator))),
        dtype=workflow.settings.dtype,
        seed=workflow.settings.seed,
    )
    makers = {
        getattr(layer, name): layer
        for layer in workflow.units_of(Layer)
        for name in ("output", *layer.declared(Buffer))
    }
    twins: dict[Array, Layer] = {x: model.inputs[name] for name, x in loader.inputs.items()}

    def twin_behind(array: Array, reader: Unit) -> Layer:
        if array in twins:
            return twins[array]
        if (layer := makers.get(array)) is None:
            raise GraphError(f"{reader.label} reads an Array that no layer makes")
        if layer.output not in twins:
            sources = [twin_behind(source, layer) for source in layer.source_arrays()]
            twins[layer.output] = twin = layer.twin(model.workflow)(*sources)
            twin.name = _path(layer)
        return twins[layer.output]

    twin_behind(evaluator.output, evaluator)
    _check_untouched(set(twins), _units_between(loader, evaluator), makers)
    saving.describe(model.whole())
    transform, model.encoding = _target_transform(loader, evaluator), loader.encoding
    if (
        list(loader.encoding.targets) != [OUTPUT]
        or loader.encoding.targets[OUTPUT] is not transform
    ):
        model.encoding = replace(loader.encoding, targets={OUTPUT: transform} if transform else {})
    return model


def _target_transform(loader: FullBatchLoader, evaluator: Evaluator) -> Transform | None:
    """None for targets that the loader does not serve. The outputs are then left as they are."""
    encoding = loader.encoding
    transforms: dict[Array | None, Transform] = {
        **{array: encoding.inputs[name] for name, array in loader.inputs.items()},
        **{array: encoding.targets[name] for name, array in loader.targets.items()},
    }
    return transforms.get(evaluator.targets)


def _units_between(loader: Unit, evaluator: Unit) -> list[Unit]:
    found = [evaluator]
    for unit in found:
        found += [x for x in unit.links_from if x is not loader and x not in found]
        found += [x for x in unit.units if x not in found] if isinstance(unit, Workflow) else []
    return found[1:]


def _check_untouched(arrays: set[Array], units: list[Unit], makers: dict[Array, Layer]) -> None:
    """A unit that changes the net's values in place would be missing from the model."""
    for unit in units:
        does_nothing = type(unit).run is Unit.run or isinstance(unit, Workflow)
        if does_nothing or unit in makers.values() or unit.learns_each:
            continue
        results = (x for name in unit.result_attrs or () for x in arrays_in(getattr(unit, name)))
        if unit.result_attrs is None or arrays.intersection(results):
            raise GraphError(
                f"{unit.label} runs among its layers, and may change their values: make it a "
                "Layer, or give it result_attrs = () if predictions can do without it"
            )


def _path(unit: Unit) -> str:
    """Its label, which is also where a snapshot has its weights."""
    inner = unit.workflow
    return unit.label if inner is None or inner.workflow is None else f"{_path(inner)}/{unit.label}"
