"""Write a trained model as an ONNX file."""

import argparse
import logging

from jarilo.interop import onnx_export
from jarilo.model.saving import UnknownLayerError
from jarilo.workflows import load

logger = logging.getLogger("jarilo")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="DIR", help="a run's folder, or a model's file")
    parser.add_argument("file", metavar="FILE.onnx", help="the file to write")


def run(options: argparse.Namespace) -> int:
    try:
        model = load(options.model)
    except UnknownLayerError as error:
        raise onnx_export.refusal(error.names) from None
    model.export(options.file)
    shape = ", ".join(map(str, model.input.shape))
    dtype = onnx_export.input_type(model.encoding)
    logger.info("Wrote %s. Its input is %s, of shape (batch, %s).", options.file, dtype, shape)
    return 0
