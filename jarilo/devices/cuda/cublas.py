"""Matrix products by cuBLAS, called through ctypes."""

from ctypes import byref, c_char_p, c_double, c_float, c_size_t, c_void_p
from functools import partial
from typing import Any

import numpy as np

from jarilo.devices.array import Array
from jarilo.devices.cuda import libraries
from jarilo.devices.cuda.queue import CUDAQueue
from jarilo.devices.cuda.stream import Command
from jarilo.devices.program import Bound, Launch
from jarilo.errors import DeviceError, JariloValueError

# What NVIDIA recommends for Hopper and later. Without a workspace of ours, cuBLAS would allocate
# one inside each graph.
_WORKSPACE_BYTES = 32 << 20
_DEFAULT_MATH, _TF32_TENSOR_OP_MATH = 0, 3
_GEMMS: dict[Any, tuple[str, Any]] = {
    np.float32: ("cublasSgemm_v2", c_float),
    np.float64: ("cublasDgemm_v2", c_double),
}


class CuBLAS:
    """A handle that works on the device's stream."""

    def __init__(self, device: CUDAQueue, *, tf32: bool) -> None:
        self._device, self._library = device, libraries.load_library("cublas")
        self._library.cublasGetStatusName.restype = c_char_p
        self._handle = handle = c_void_p()
        self._workspace = device.allocate(_WORKSPACE_BYTES)
        workspace = (c_void_p(self._workspace.address), c_size_t(_WORKSPACE_BYTES))
        with device.working("starting cuBLAS") as context:
            self._call("cublasCreate_v2", byref(handle))
            # In this order, since setting the stream resets the workspace.
            self._call("cublasSetStream_v2", handle, c_void_p(context.stream_address))
            self._call("cublasSetWorkspace_v2", handle, *workspace)
            self._call("cublasSetMathMode", handle, _TF32_TENSOR_OP_MATH if tf32 else _DEFAULT_MATH)

    def matmul(
        self,
        a: Array,
        b: Array,
        out: Array,
        transpose_a: bool,
        transpose_b: bool,
        alpha: float,
        beta: float,
    ) -> Launch | None:
        a_shape = a.shape[::-1] if transpose_a else a.shape
        b_shape = b.shape[::-1] if transpose_b else b.shape
        fits = len(a_shape) == len(b_shape) == 2 and a_shape[1] == b_shape[0]
        if not fits or out.shape != (a_shape[0], b_shape[1]) or not a.dtype == b.dtype == out.dtype:
            raise JariloValueError(f"{out} cannot hold the product of {a} and {b}")
        (rows, depth), columns = a_shape, b_shape[1]
        if out.dtype.type not in _GEMMS or not all(0 < n < 2**31 for n in (rows, columns, depth)):
            return None
        gemm, scalar = _GEMMS[out.dtype.type]
        launch = _Product(self._device)
        pointers = [launch.pointer_to(array) for array in (a, b, out)]
        at_a, at_b, at_out = (c_void_p(p.buffer.address + p.offset) for p in pointers)
        # cuBLAS is column-major, so it sees each matrix transposed: ask it for outᵀ = bᵀ aᵀ.
        # It reads alpha and beta during the call, and a graph keeps their values.
        arguments = (
            *(self._handle, int(transpose_b), int(transpose_a), columns, rows, depth),
            *(byref(scalar(alpha)), at_b, b.shape[1], at_a, a.shape[1]),
            *(byref(scalar(beta)), at_out, columns),
        )
        launch.command = Command(
            "a matrix product", partial(self._call, gemm, *arguments), pointers
        )
        return launch

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise DeviceError(f"{name} gave {self._library.cublasGetStatusName(status).decode()}")


class _Product(Bound):
    command: Command

    def __init__(self, device: CUDAQueue) -> None:
        super().__init__(device, "a cuBLAS product")
        self._enqueue = device.enqueue

    def __call__(self) -> None:
        self.reclaim_arrays()
        if (watcher := self._device.watcher) is None:
            self._enqueue(self.command)
        else:
            watcher(self, self.bare())

    def bare(self) -> Launch:
        return partial(self._enqueue, self.command)
