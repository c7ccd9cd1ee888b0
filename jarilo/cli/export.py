"""Write a trained model as an ONNX file, or as a Hugging Face folder."""

import argparse
import logging

from jarilo.cli import workflow_file
from jarilo.data.dataset import INPUT
from jarilo.interop.onnx_export.ends import input_type

logger = logging.getLogger("jarilo")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="DIR", help="a run's folder, or a model's file")
    parser.add_argument("file", metavar="TARGET", help="the FILE.onnx or the folder to write")
    parser.add_argument(
        "--format",
        choices=("onnx", "huggingface"),
        default="onnx",
        help="huggingface is for a model that began as such a checkpoint",
    )
    parser.add_argument(
        "--adapter", action="store_true", help="write only LoRA's matrices, for PEFT"
    )
    parser.add_argument("--workflow", metavar="FILE", help="the file that defines your own layers")


def run(options: argparse.Namespace) -> int:
    with workflow_file.loaded(options) as workflow:
        workflow.export(options.file, format=options.format, adapter=options.adapter)
    if options.format == "huggingface":
        logger.info(
            "Wrote %s, for %s.", options.file, "PEFT" if options.adapter else "transformers"
        )
        return 0
    inputs = (
        f" Its {name if name == INPUT else f'input {name}'} is {input_type(workflow.model, name)}, "
        f"of shape (batch, {', '.join(map(str, source.shape))})."
        for name, source in workflow.inputs.items()
    )
    logger.info("Wrote %s.%s", options.file, "".join(inputs))
    return 0
