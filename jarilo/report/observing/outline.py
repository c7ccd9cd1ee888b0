"""A run's graph as JSON values."""

from jarilo.graph import Unit, Workflow
from jarilo.report.overview import Json
from jarilo.units import Layer
from jarilo.units.control.progress import Progress
from jarilo.units.layers.weighted import WeightedLayer


def graph(workflow: Workflow) -> list[Json]:
    """The units in the order in which they run. An inner workflow is one of them."""
    shown = (unit for unit in workflow.run_order().units if not isinstance(unit, Progress))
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
    for unit in workflow.run_order().units:
        found = first_weighted(unit) if isinstance(unit, Workflow) else unit
        if isinstance(found, WeightedLayer):
            return found
    return None


def _shape(unit: Unit) -> list[int]:
    return list(unit.output.shape[1:]) if isinstance(unit, Layer) else []
