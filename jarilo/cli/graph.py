"""Print a workflow's graph as Graphviz text."""

import argparse

from jarilo.cli import flags, workflow_file
from jarilo.workflows import TrainingWorkflow


def add_arguments(parser: argparse.ArgumentParser) -> None:
    workflow_file.add_arguments(parser)
    flags.add(parser, "optimizer", "compress", "fuse")
    parser.add_argument("--data-links", action="store_true", help="draw the data links too")


def run(options: argparse.Namespace) -> int:
    with workflow_file.opened(options) as workflow:
        if isinstance(workflow, TrainingWorkflow):
            workflow.build(**flags.given_settings(options))
        print(workflow.generate_graph(with_data_links=options.data_links), end="")
    return 0
