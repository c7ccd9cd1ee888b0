"""Train a workflow."""

import argparse
from contextlib import ExitStack
from typing import Any

from jarilo.cli import flags, job, workflow_file
from jarilo.devices import open_device
from jarilo.errors import JariloValueError
from jarilo.graph import Workflow
from jarilo.workflows import TrainingWorkflow
from jarilo.workflows.run import former_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    workflow_file.add_arguments(parser)
    flags.add(parser, *flags.NAMES)


def run(options: argparse.Namespace) -> int:
    settings = flags.given_settings(options)
    with ExitStack() as stack:
        with former_data.reading_as_saved(settings.get("out") if settings.get("resume") else None):
            workflow = stack.enter_context(workflow_file.opened(options))
        if not isinstance(workflow, TrainingWorkflow):
            _run_once(workflow, settings)
            return 0
        if ranks := workflow_file.ranks_to_launch(workflow, options):
            return job.launch(ranks, options)
        try:
            workflow.fit(**settings)
        finally:  # Ctrl-C too leaves a profile.
            if workflow.profile is not None and workflow.profile.workers:
                print(workflow.profile, end="\n\n")
    if not workflow.is_reporter:
        return 0
    width = max(map(len, workflow.result))
    for name, value in workflow.result.items():
        print(f"{name:<{width}}  {value:{'.7g' if isinstance(value, float) else ''}}")
    return 0


def _run_once(workflow: Workflow, settings: dict[str, Any]) -> None:
    """A plain Workflow keeps its own loop, if it has one."""
    if unused := [flags.spelling(name) for name in settings if name != "backend"]:
        raise JariloValueError(f"only a TrainingWorkflow takes {', '.join(unused)}")
    workflow.initialize(open_device(settings.get("backend")))
    workflow.run()
    workflow.print_stats()
