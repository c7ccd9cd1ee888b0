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
from jarilo.units.metrics import names_in
from jarilo.workflows.loop.training_graph import TrainingGraph


def trace(workflow: TrainingGraph) -> Model:
    """A model of twins of the layers between the loader and the evaluators, once initialized."""
    loader, evaluators = workflow.loader, workflow.decision.evaluators
    losses = {name: type(x)(None, **settings_of(x)) for name, x in evaluators.items()}
    factors = {name: x.weight for name, x in evaluators.items() if x.weight != 1}
    model = Model(
        {name: array.shape[1:] for name, array in loader.inputs.items()},
        input_dtype={name: array.dtype.name for name, array in loader.inputs.items()},
        loss=Loss(losses[OUTPUT] if [*losses] == [OUTPUT] else losses, loss_weights=factors),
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

    model.outputs = {name: twin_behind(x.output, x) for name, x in evaluators.items()}
    _check_untouched(set(twins), _units_between(loader, [*evaluators.values()]), makers)
    saving.describe(model.whole())
    targets = {name: x for name in evaluators if (x := _target_transform(loader, evaluators[name]))}
    served = loader.encoding.targets
    is_alike = served.keys() == targets.keys() and all(served[x] is targets[x] for x in served)
    model.encoding = loader.encoding if is_alike else replace(loader.encoding, targets=targets)
    model.metrics = names_in(workflow.settings.metrics)
    return model


def _target_transform(loader: FullBatchLoader, evaluator: Evaluator) -> Transform | None:
    """None for targets that the loader does not serve. The outputs are then left as they are."""
    encoding = loader.encoding
    transforms: dict[Array | None, Transform] = {
        **{array: encoding.inputs[name] for name, array in loader.inputs.items()},
        **{array: encoding.targets[name] for name, array in loader.targets.items()},
    }
    return transforms.get(evaluator.targets)


def _units_between(loader: Unit, evaluators: list[Unit]) -> list[Unit]:
    found = evaluators.copy()
    for unit in found:
        found += [x for x in unit.links_from if x is not loader and x not in found]
        found += [x for x in unit.units if x not in found] if isinstance(unit, Workflow) else []
    return found[len(evaluators) :]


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
