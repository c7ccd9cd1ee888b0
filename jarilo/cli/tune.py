"""Find the fastest way to make each of a workflow's products on your device, and remember it."""

import argparse
import logging

from jarilo.cli import flags, workflow_file
from jarilo.devices import Device, KernelDevice, open_device
from jarilo.errors import JariloValueError
from jarilo.ops import tuning
from jarilo.tuner import Tuner
from jarilo.workflows import TrainingWorkflow

logger = logging.getLogger("jarilo")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    workflow_file.add_arguments(parser, required=False)
    flags.add(parser, "backend", "batch_size", "accumulate", "dtype", "fuse")
    parser.add_argument("--forget", action="store_true", help="drop all of the device's tuning")


def run(options: argparse.Namespace) -> int:
    if options.forget == (options.workflow is not None):
        raise JariloValueError("give either a WORKFLOW to tune, or --forget")
    settings = flags.given_settings(options)
    if options.forget:
        if settings.keys() - {"backend"} or options.set or options.data is not None:
            raise JariloValueError(
                "--forget drops all of a device's tuning, and takes only --backend"
            )
        device = _opened(options.backend)
        print(f"Products that had a tuning on {device}, now forgotten: {tuning.forget(device)}")
        return 0
    with workflow_file.opened(options) as workflow:
        if not isinstance(workflow, TrainingWorkflow):
            raise JariloValueError("only a TrainingWorkflow can be tuned")
        device = _opened(settings.pop("backend", workflow.defaults.backend))
        tuner = Tuner(workflow, device)
        logger.info(
            "Tuning on %s. Each new candidate has to be built, which takes a while.", device
        )
        try:
            tuner.tune(**settings)
        finally:
            if any(entry.outcome for entry in tuner.entries.values()):
                print(tuner.table(), flush=True)
    if not tuner.entries:
        logger.info("There is nothing to tune: the workflow has no dense or convolutional layer.")
    elif any(entry.outcome and entry.outcome.winner for entry in tuner.entries.values()):
        logger.info("Later runs take these choices from %s.", tuning.folder_of(device))
    else:
        logger.info("Nothing beat the defaults by more than the noise.")
    return 0


def _opened(backend: str | Device | None) -> KernelDevice:
    if not isinstance(device := open_device(backend), KernelDevice):
        raise JariloValueError(f"{device} has no kernels to tune: choose --backend ocl or cuda")
    return device
