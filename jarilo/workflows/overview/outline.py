"""A run's settings, sizes and graph as JSON values."""

from jarilo.graph import Unit, Workflow
from jarilo.graph.schedule import Schedule
from jarilo.units import GradientCompressor, Layer
from jarilo.units.control.progress import Progress
from jarilo.units.layers.weighted import WeightedLayer
from jarilo.units.updates import Update
from jarilo.workflows.loop.training_graph import TrainingGraph
from jarilo.workflows.overview.contents import Json


def facts(workflow: TrainingGraph) -> Json:
    settings, weights = workflow.settings, list(workflow.parameters().values())
    trained = [x for unit in workflow.units_of(Update) for x in unit.gradients] or weights
    dense = sum(array.nbytes for array in trained)
    sent = sum(unit.bytes_per_step for unit in workflow.units_of(GradientCompressor))
    return {
        **{name: getattr(settings, name) for name in ("optimizer", "batch_size", "seed", "dtype")},
        "lr": settings.rate,
        "compress": settings.compress or "none",
        "device": str(workflow.device),
        "workers": workflow.loader.ranks,
        "parameters": sum(array.size for array in weights),
        "planned_steps": workflow.total_steps,
        "bytes_per_step": sent or dense,
        "dense_bytes": dense,
    }


def graph(workflow: Workflow) -> list[Json]:
    """The units in the order in which they run. An inner workflow is one of them."""
    shown = (unit for unit in _in_order(workflow) if not isinstance(unit, Progress))
    places = {unit: place for place, unit in enumerate(shown)}
    return [
        {
            "name": unit.label,
            "group": unit.view_group,
            "shape": _shape(unit),
            "sources": [places[source] for source in unit.links_from if source in places],
        }
        for unit in places
    ]


def first_weighted(workflow: Workflow) -> WeightedLayer | None:
    """The first to run, which need not be the first that was made."""
    for unit in _in_order(workflow):
        found = first_weighted(unit) if isinstance(unit, Workflow) else unit
        if isinstance(found, WeightedLayer):
            return found
    return None


def _in_order(workflow: Workflow) -> list[Unit]:
    return Schedule(workflow.units, workflow.start_point, workflow.end_point).first_turns


def _shape(unit: Unit) -> list[int]:
    return list(unit.output.shape[1:]) if isinstance(unit, Layer) else []
