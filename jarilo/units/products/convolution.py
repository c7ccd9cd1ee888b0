"""The three passes that serve Conv, GDConv, Deconv and GDDeconv."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from jarilo.devices import Array, KernelDevice, Launch
from jarilo.units.products import depthwise, tiled, winograd
from jarilo.units.products.geometry import Geometry
from jarilo.units.products.product import Knobs, Method, Product
from jarilo.units.products.tiling import Problem, Tiling, ceil_div
from jarilo.units.products.winograd import Winograd

Pair = tuple[int, ...]  # y, x


@dataclass(frozen=True)
class _Windows:
    """How a pass reads its operand `a`, as in conv_windows.inc."""

    count: Pair
    size: Pair
    spacing: Pair
    stride: Pair
    border: Pair

    @property
    def extent(self) -> Pair:
        return tuple(
            (self.count[i] - 1) * self.stride[i] + (self.size[i] - 1) * self.spacing[i] + 1
            for i in range(2)
        )

    def run(self, channels: int, groups: int) -> int:
        """How many entries of a window lie side by side, if a group has this many channels."""
        return channels * (self.size[1] if groups == self.spacing[1] == 1 else 1)


@dataclass(frozen=True)
class _Pass(Product):
    """Each group is a product of its own. On numpy, the groups are the first axis."""

    geometry: Geometry

    def methods(self) -> Sequence[Method[Any]]:
        return (Direct(),)

    @abstractmethod
    def plan_direct(self, device: KernelDevice) -> list[Launch]: ...

    @property
    def _group_channels(self) -> int:
        return self.geometry.image_shape[3] // self.geometry.groups

    @property
    def _group_kernels(self) -> int:
        return self.geometry.n_kernels // self.geometry.groups

    @property
    def _weights_part(self) -> int:
        """How far the weights of one group lie from those of the next."""
        shape = self.geometry
        return self._group_kernels * (1 if shape.weights_transposed else shape.patch)

    def _kernels(self) -> NDArray[Any]:
        """The weights in `b`, with a row for each kernel."""
        shape = self.geometry
        rows = self.b.mem.T if shape.weights_transposed else self.b.mem
        return rows.reshape(shape.groups, -1, shape.patch)

    def _patches(self) -> NDArray[Any]:
        """The image `a`, with a row for each window."""
        shape = self.geometry
        taps = shape.unpack(self.a.mem).reshape(-1, shape.groups, self._group_channels)
        return taps.swapaxes(0, 1).reshape(shape.groups, -1, shape.patch)

    def _codes(self, code: Array) -> NDArray[Any]:
        return code.mem.reshape(-1, self.geometry.groups, self._group_kernels).swapaxes(0, 1)

    def _image_windows(self) -> _Windows:
        shape = self.geometry
        steps = shape.dilation[::-1], shape.sliding[::-1]
        return _Windows(shape.code_shape[1:3], (shape.ky, shape.kx), *steps, shape.padding[1::-1])

    def _tile(self, work: Winograd) -> Tiling:
        return work.for_windows()

    def _plan(
        self, device: KernelDevice, source: str, problem: Problem, windows: _Windows
    ) -> list[Launch]:
        shape, (batch, *sizes, channels) = self.geometry, self.a.shape
        inside = all(needed <= size for needed, size in zip(windows.extent, sizes, strict=True))
        tiling = None
        if winograd.pays(shape, device.traits, self.a.dtype):
            tiles = batch * ceil_div(windows.count[0], 2) * ceil_div(windows.count[1], 2)
            tiling = self._tile(Winograd(problem, tiles, channels, device.traits, self.a.dtype))
        bordered = tiling is None and (windows.border != (0, 0) or not inside)
        a = Array.zeros((batch, *windows.extent, channels), self.a.dtype) if bordered else self.a
        defines = {
            **shape.defines(),
            "N_CHANNELS": self._group_channels,
            "N_KERNELS": self._group_kernels,
            "WEIGHTS_TRANSPOSED": shape.weights_transposed,
            "SOURCE_CHANNELS": channels,
            "BORDERED": bordered,
            "BORDER_TOP": f"({windows.border[0]})",
            "BORDER_LEFT": f"({windows.border[1]})",
        }
        pairs = {
            "SOURCE": sizes,
            "BORDERED": a.shape[1:3],
            "WINDOWS": windows.count,
            "WINDOW": windows.size,
            "SPACING": windows.spacing,
            "STRIDE": windows.stride,
        }
        for name, (y, x) in pairs.items():
            defines |= {f"{name}_Y": y, f"{name}_X": x}
        program, launches = tiled.multiply(self, device, source, problem, defines, a, tiling)
        if bordered:
            launches.insert(
                0, program.plan("copy_inside", self.a, a, groups=program.groups_for(a.size))
            )
        return launches


class Direct(Method[_Pass]):
    name = "direct"

    def plan(self, product: _Pass, device: KernelDevice, knobs: Knobs) -> list[Launch]:
        return product.plan_direct(device)


class Forward(_Pass):
    """The image `a` and the weights `b` give the code."""

    def sums(self) -> NDArray[Any]:
        return (self._patches() @ self._kernels().swapaxes(1, 2)).swapaxes(0, 1)

    def plan_direct(self, device: KernelDevice) -> list[Launch]:
        shape, windows, kernels = self.geometry, self._image_windows(), self._group_kernels
        if depthwise.suits(shape):
            return depthwise.plan_convolution(self, shape, device, backward=False)
        batch, oy, ox, _ = shape.code_shape
        problem = Problem(
            batch * oy * ox,
            kernels,
            shape.patch,
            row_run=ox,
            row_step=shape.sliding[0] * shape.image_shape[3],
            depth_run=windows.run(self._group_channels, shape.groups),
            depth_step=1,
            b_run=kernels if shape.weights_transposed else 1,
            out_run=kernels,
            b_along_depth=not shape.weights_transposed,
            parts=shape.groups,
            a_part=self._group_channels,
            b_part=self._weights_part,
            out_part=kernels,
        )
        return self._plan(device, "conv_forward", problem, windows)


class InputGradient(_Pass):
    """The code `a` and the weights `b` give the image."""

    def sums(self) -> NDArray[Any]:
        rows = self._codes(self.a) @ self._kernels()
        taps = rows.reshape(len(rows), -1, self._group_channels)
        return self.geometry.pack(taps.swapaxes(0, 1))

    def plan_direct(self, device: KernelDevice) -> list[Launch]:
        shape, channels, kernels = self.geometry, self._group_channels, self._group_kernels
        if depthwise.suits(shape):
            return depthwise.plan_convolution(self, shape, device, backward=True)
        cells, taps, spacing, border = zip(self._along(1), self._along(0), strict=True)
        windows = _Windows(cells, taps, spacing, (1, 1), border)
        problem = Problem(
            shape.image_shape[0] * cells[0] * cells[1],
            shape.sliding[0] * shape.sliding[1] * channels,
            taps[0] * taps[1] * kernels,
            row_run=cells[1],
            row_step=shape.n_kernels,
            depth_run=windows.run(kernels, shape.groups),
            depth_step=1,
            b_run=1 if shape.weights_transposed else channels,
            out_run=channels,
            parts=shape.groups,
            a_part=kernels,
            b_part=self._weights_part,
            out_part=channels,
        )
        return self._plan(device, "conv_input_gradient", problem, windows)

    def _along(self, axis: int) -> tuple[int, int, int, int]:
        """For x (0) or y (1): the cells, and the size, spacing and border of their windows."""
        shape = self.geometry
        size, slide, before = shape.image_shape[2 - axis], shape.sliding[axis], shape.padding[axis]
        # With a stride, the gaps of a dilated kernel count as taps of zero.
        spacing = shape.dilation[axis] if slide == 1 else 1
        taps = ceil_div(shape.extent[axis], slide * spacing)
        border = (taps - 1) * spacing - before // slide
        return ceil_div(size + before % slide, slide), taps, spacing, border


class WeightGradient(_Pass):
    """The image `a` and the code `b` give the weights."""

    def sums(self) -> NDArray[Any]:
        shape = self.geometry
        gradient = (self._codes(self.b).swapaxes(1, 2) @ self._patches()).reshape(-1, shape.patch)
        return gradient.T if shape.weights_transposed else gradient

    def _tile(self, work: Winograd) -> Tiling:
        return work.for_weights()

    def plan_direct(self, device: KernelDevice) -> list[Launch]:
        shape, windows, kernels = self.geometry, self._image_windows(), self._group_kernels
        if depthwise.suits(shape):
            return depthwise.plan_weight_gradient(self, shape, device)
        batch, oy, ox, _ = shape.code_shape
        problem = Problem(
            shape.patch,
            kernels,
            batch * oy * ox,
            row_run=windows.run(self._group_channels, shape.groups),
            row_step=1,
            depth_run=ox,
            depth_step=shape.sliding[0] * shape.image_shape[3],
            b_run=kernels,
            out_run=kernels if shape.weights_transposed else 1,
            parts=shape.groups,
            a_part=self._group_channels,
            b_part=kernels,
            out_part=self._weights_part,
        )
        return self._plan(device, "conv_weight_gradient", problem, windows)
