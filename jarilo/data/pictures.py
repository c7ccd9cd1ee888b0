"""Image files as arrays of bytes, through Pillow."""

import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jarilo.data.lazy import LazySamples
from jarilo.errors import JariloError, JariloValueError

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows more formats, but some of them start other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_SUFFIXES = ".png .jpg .jpeg .jfif .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .avif .heic .heif"
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"II*\0", b"MM\0*", b"RIFF")
_GREY_MODES = ("1", "L", "LA", "I", "F")
_ORIENTATION, _SIDEWAYS = 0x0112, (5, 6, 7, 8)
_MOST_THREADS = 8


class Picture(NamedTuple):
    path: Path
    size: tuple[int, int]  # height and width, when upright
    is_grey: bool


def may_be_picture(path: Path, start: bytes) -> bool:
    """Whether it is worth asking Pillow, which those who have only tables need not install."""
    return _is_named_as_picture(path) or start.startswith(_SIGNATURES)


def _is_named_as_picture(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES.split()


def look_at(path: Path) -> Picture | None:
    """What an image's header says. None is for a file that is no image, and is not named as one."""
    pillow = _pillow()
    with _blaming(path), path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a size that is refused below, or of odd metadata
        try:
            image = _open(file)
        except pillow.UnidentifiedImageError:
            if not _is_named_as_picture(path):
                return None
            raise ValueError(f"it is empty, damaged, or none of {', '.join(_FORMATS)}") from None
        width, height = image.size
        _check_size(width, height)
        # Asking a PNG file for metadata that its header lacks would decode it.
        is_sideways = "exif" in image.info and image.getexif().get(_ORIENTATION) in _SIDEWAYS
        size = (width, height) if is_sideways else (height, width)
        return Picture(path, size, image.mode.split(";")[0] in _GREY_MODES)


def as_pixels(paths: Sequence[Path], shape: tuple[int, ...], *, crop: bool) -> LazySamples:
    """The images with this height, width and number of channels: stretched, unless cropped."""
    _check_size(shape[1], shape[0])

    def read(places: NDArray[Any]) -> NDArray[Any]:
        pixels = np.empty((len(places), *shape), np.uint8)
        threads = max(min(os.cpu_count() or 1, _MOST_THREADS, len(places)), 1)

        def fill(first: int) -> None:
            for row in range(first, len(places), threads):
                pixels[row] = _decode(paths[places[row]], shape, crop)

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, range(threads)))
        return pixels

    return LazySamples(read, np.arange(len(paths)), shape, np.uint8)


def _check_size(width: int, height: int) -> None:
    if width * height > (most := _pillow().MAX_IMAGE_PIXELS or np.inf):
        raise JariloValueError(
            f"{width} x {height} pixels are over the limit of {most:,}, "
            "which is PIL.Image.MAX_IMAGE_PIXELS"
        )


def _decode(path: Path, shape: tuple[int, ...], crop: bool) -> NDArray[Any]:
    from PIL import ImageOps

    pillow, (height, width, channels) = _pillow(), shape
    with _blaming(path), path.open("rb") as file:
        image = _open(file)
        image.draft(None, (2 * max(height, width),) * 2)  # JPEG decodes faster when smaller.
        image = _in_bytes(ImageOps.exif_transpose(image))
        if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
            paper = pillow.new("RGBA", image.size, "white")
            image = pillow.alpha_composite(paper, image.convert("RGBA"))
        image = image.convert("L" if channels == 1 else "RGB")
        resize = ImageOps.fit if crop else pillow.Image.resize
        return np.asarray(resize(image, (width, height), pillow.Resampling.BILINEAR)).reshape(shape)


def _in_bytes(image: "Image") -> "Image":
    """Pillow's own conversion would cut deep greys off at 255."""
    if not image.mode.startswith(("I", "F")):
        return image
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values go from {values.min()} to {values.max()}, not 0 to {white}")
    return _pillow().fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def _open(file: BinaryIO) -> "Image":
    """Given a path, Pillow would map the file into memory, and scramble a TIFF that is rotated."""
    pillow = _pillow()
    pillow.init()
    return pillow.open(file, formats=[name for name in _FORMATS if name in pillow.OPEN])


def _pillow() -> ModuleType:
    try:
        from PIL import Image
    except ImportError as error:
        raise JariloError("reading images needs Pillow: pip install '.[images]'") from error
    return Image


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each of Pillow's decoders has its own ways to refuse.
        cause = getattr(error, "strerror", None) or error
        raise JariloValueError(f"cannot read the image {path}: {cause}") from error
