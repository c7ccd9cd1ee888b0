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
    dtype = onnx_export.input_type(model.encoding)
    logger.info("Wrote %s. Its input is %s, of shape (batch, %s).", options.file, dtype, shape)
    return 0
