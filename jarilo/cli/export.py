"""Write a trained model as an ONNX file, or as a Hugging Face folder."""

import argparse
import logging

from jarilo.interop import onnx_export
from jarilo.model.saving import UnknownLayerError
from jarilo.workflows import load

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


def run(options: argparse.Namespace) -> int:
    try:
        model = load(options.model)
    except UnknownLayerError as error:
        raise onnx_export.refusal(error.names) if options.format == "onnx" else error from None
    model.export(options.file, format=options.format, adapter=options.adapter)
    if options.format == "huggingface":
        logger.info(
            "Wrote %s, for %s.", options.file, "PEFT" if options.adapter else "transformers"
        )
        return 0
    shape = ", ".join(map(str, model.input.shape))
    dtype = onnx_export.input_type(model.encoding)
    logger.info("Wrote %s. Its input is %s, of shape (batch, %s).", options.file, dtype, shape)
    return 0
