"""A run's settings, sizes and graph as JSON values."""

from jarilo.graph import Unit, Workflow
from jarilo.graph.schedule import Schedule
from jarilo.units import GradientCompressor, Layer
from jarilo.units.progress import Progress
from jarilo.units.updates import Update
from jarilo.workflows.overview.contents import Json
from jarilo.workflows.training_graph import TrainingGraph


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
    order = Schedule(workflow.units, workflow.start_point, workflow.end_point).first_turns
    places = {x: i for i, x in enumerate(x for x in order if not isinstance(x, Progress))}
    return [
        {
            "name": unit.label,
            "group": unit.view_group,
            "shape": _shape(unit),
            "sources": [places[source] for source in unit.links_from if source in places],
        }
        for unit in places
    ]


def _shape(unit: Unit) -> list[int]:
    return list(unit.output.shape[1:]) if isinstance(unit, Layer) else []
