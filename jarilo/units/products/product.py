"""What every product has: two operands, an output, an epilogue, and methods that make it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from numpy.typing import NDArray

from jarilo.devices import Array, KernelDevice, Launch
from jarilo.devices.device import Traits
from jarilo.units.products.epilogue import Epilogue

# The choices within a method, such as the sizes of its tiles. One that is absent has its default.
Knobs = Mapping[str, int]
AnyProduct = TypeVar("AnyProduct", bound="Product")


class Method(ABC, Generic[AnyProduct]):
    """One algorithm for a kind of product."""

    name: ClassVar[str]

    def can_make(self, product: AnyProduct, traits: Traits) -> bool:
        return True

    def pays(self, product: AnyProduct, traits: Traits) -> bool:
        """Whether it is likely to beat the later methods, on a product that it can make."""
        return True

    def candidates(self, product: AnyProduct, traits: Traits) -> Iterator[Knobs]:
        """What is worth timing besides the defaults, the most promising first."""
        return iter(())

    @abstractmethod
    def plan(self, product: AnyProduct, device: KernelDevice, knobs: Knobs) -> list[Launch]: ...


@dataclass(frozen=True)
class Product(ABC):
    """One product on given Arrays: `compute` does it on numpy, and `plan` on a device."""

    a: Array
    b: Array
    out: Array
    epilogue: Epilogue

    def compute(self) -> None:
        self.epilogue.apply(self.sums(), self.out)

    @abstractmethod
    def sums(self) -> NDArray[Any]:
        """The product before its epilogue, in the order of `out`."""

    @abstractmethod
    def methods(self) -> Sequence[Method[Any]]:
        """In order of preference. The last one makes every product of this kind."""

    def plan(self, device: KernelDevice) -> list[Launch]:
        traits = device.traits
        able = (method for method in self.methods() if method.can_make(self, traits))
        return next(method for method in able if method.pays(self, traits)).plan(self, device, {})
