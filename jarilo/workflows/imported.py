"""Workflows for nets that come from other programs."""

from typing import Any

from jarilo import validation
from jarilo.errors import JariloTypeError
from jarilo.model.inputs import Shapes
from jarilo.storage import PathLike
from jarilo.workflows.settings import as_path
from jarilo.workflows.standard import StandardWorkflow


def from_onnx(
    path: PathLike,
    *,
    input_shape: Shapes | None = None,
    channels_last: bool = False,
    **settings: Any,
) -> StandardWorkflow:
    """The net in an ONNX file. Until it is fitted, `predict` gives what the file computes.

    `input_shape` is a sample's in the file's layout, for a file that leaves sizes open. With
    `channels_last`, the model takes and gives images as Jarilo's readers have them, where the file
    has their channels first. Other keywords are those of `StandardWorkflow`.
    """
    file = as_path("the ONNX file", path)
    validation.switch("channels_last", channels_last)
    if taken := settings.keys() & {"input_dtype", "layers", "model"}:
        raise JariloTypeError(f"from_onnx takes no {min(taken)}: the file has the net")
    from jarilo.interop import require_onnx

    require_onnx("from_onnx")
    from jarilo.interop import onnx_import

    with onnx_import.importing(file):
        graph = onnx_import.read(file, input_shape)
        implied = onnx_import.keywords(graph, channels_last)
    workflow = StandardWorkflow(**implied | settings)
    with onnx_import.importing(file):
        onnx_import.build(graph, workflow.model, channels_last)
    return workflow
