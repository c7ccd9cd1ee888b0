"""Which tuning a run is made with, since it repeats bit for bit only with the same one."""

import logging

from jarilo.cluster.watch import by_value, named
from jarilo.devices import Device
from jarilo.ops import tuning
from jarilo.workflows.loop.training_graph import TrainingGraph

logger = logging.getLogger("jarilo")


def initialize_tuned(workflow: TrainingGraph, device: Device) -> str | None:
    """Initialize, and name the choices of `jarilo tune` that any worker has taken up.

    Workers may differ in them, as in their devices, since all get the same sum of gradients.
    """
    with tuning.noting() as choices:
        workflow.initialize(device)
    own, group = tuning.digest(choices)[:8] if choices else "none", workflow.group
    names = by_value(dict(enumerate([own] if group is None else group.share(own))))
    if len(names) == 1:
        return own if choices else None
    name = ", ".join(f"{name} on {named(ranks)}" for name, ranks in names.items())
    if group is not None and group.rank == 0:
        logger.info("The workers' tunings differ (%s). The slowest sets the pace.", name)
    return name
