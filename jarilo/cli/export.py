"""Write a trained model as an ONNX file."""

import argparse
import logging

from jarilo.workflows import load, onnx_export
from jarilo.workflows.net import UnknownLayerError

logger = logging.getLogger("jarilo")


def run(options: argparse.Namespace) -> int:
    try:
        model = load(options.model)
    except UnknownLayerError as error:
        raise onnx_export.refusal(error.names) from None
    model.export(options.file)
    shape = ", ".join(map(str, model.input.shape))
    logger.info("Wrote %s. Its input is float32, of shape (batch, %s).", options.file, shape)
    return 0
