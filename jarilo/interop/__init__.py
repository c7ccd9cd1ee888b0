"""Other programs' formats: ONNX and PyTorch's weights."""

from types import ModuleType

from jarilo.errors import JariloError


def require_onnx(purpose: str) -> ModuleType:
    try:
        import onnx
    except ImportError as error:
        raise JariloError(f"{purpose} needs the onnx package: pip install '.[onnx]'") from error
    return onnx
