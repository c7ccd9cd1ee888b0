"""Image files as arrays of bytes, through Pillow and its plug-ins."""

import importlib
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jarilo.data import depth
from jarilo.data.lazy import LazySamples
from jarilo.errors import JariloValueError

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

# These and the plug-ins' are known by their contents. Pillow's others may take any file for one.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
_NEVER = ("EPS", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")  # They start a program, or lack a decoder.
_PLUG_INS = {".heic": "pillow-heif", ".heif": "pillow-heif", ".jxl": "pillow-jxl-plugin"}
_SUFFIXES = ".png .jpg .jpeg .jfif .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .avif .jp2"
_ORIENTATION, _SIDEWAYS = 0x0112, (5, 6, 7, 8)
_MOST_THREADS = 8


class Picture(NamedTuple):
    path: Path
    size: tuple[int, int]  # height and width, when upright
    is_grey: bool
    is_deep: bool


def look_at(path: Path) -> Picture | None:
    """What an image's header says. None is for a file that is no image, and is not named as one."""
    pillow, suffix = _pillow(), path.suffix.lower()
    if suffix in _PLUG_INS and suffix not in pillow.registered_extensions():
        advice = f"pip install {_PLUG_INS[suffix]}"
    else:
        advice = "it is empty, damaged or of a kind that Pillow lacks: save it as PNG, or remove it"
    with _blaming(path), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a size that is refused below, or of odd metadata
        try:
            with _opened(path) as image:
                # PNG's own method would decode the file, and a TIFF's size is upright already.
                turn = image.format != "TIFF" and pillow.Image.getexif(image).get(_ORIENTATION)
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None):
                raise
            if _is_named_as_picture(path):
                raise ValueError(advice) from error
            return None
        _check_size(*image.size)
        size = image.size if turn in _SIDEWAYS else image.size[::-1]
        return Picture(path, size, pillow.getmodebase(image.mode) == "L", depth.is_deep(image))


def _is_named_as_picture(path: Path) -> bool:
    return path.suffix.lower() in (*_SUFFIXES.split(), *_PLUG_INS)


def measure_levels(pictures: Sequence[Picture]) -> depth.Levels:
    def measure(path: Path) -> depth.Measures:
        with _blaming(path), _opened(path) as image:
            return depth.measure(_deep_values(path, image))

    return depth.choose_levels(_in_threads(measure, [x.path for x in pictures if x.is_deep]))


def as_pixels(
    paths: Sequence[Path], shape: tuple[int, ...], *, crop: bool, levels: depth.Levels | None
) -> LazySamples:
    """The images with this height, width and number of channels: stretched, unless cropped.

    With None for `levels`, they are as release 0.1 read them, which is what its models expect.
    """
    _check_size(shape[1], shape[0])

    def read(places: NDArray[Any]) -> NDArray[Any]:
        pixels = np.empty((len(places), *shape), np.uint8)

        def fill(row: int) -> None:
            pixels[row] = _decode(paths[places[row]], shape, crop, levels)

        _in_threads(fill, range(len(places)))
        return pixels

    return LazySamples(read, np.arange(len(paths)), shape, np.uint8)


def _in_threads(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """The results, in no order. One task for each item would cost more than a small image does."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(lambda first: list(map(work, items[first::threads])), range(threads))
        return [result for part in parts for result in part]


def _check_size(width: int, height: int) -> None:
    if width * height > (most := _pillow().MAX_IMAGE_PIXELS or np.inf):
        raise JariloValueError(
            f"{width} x {height} pixels are over the limit of {most:,}, "
            "which is PIL.Image.MAX_IMAGE_PIXELS"
        )


def _decode(
    path: Path, shape: tuple[int, ...], crop: bool, levels: depth.Levels | None
) -> NDArray[Any]:
    from PIL import ImageOps

    from jarilo.data import colour

    pillow, (height, width, channels) = _pillow(), shape
    with _blaming(path), _opened(path, mend=levels is not None) as file:
        file.draft(None, (2 * max(height, width),) * 2)  # JPEG decodes faster when smaller.
        image: Image = file
        if levels is not None and depth.is_deep(file):
            image = colour.with_bytes(file, _deep_values(path, file), levels)
        elif _upright(file).mode.startswith(("I", "F")):
            image = pillow.fromarray(depth.in_bytes(np.asarray(file), {}))
        image = colour.as_seen(image, "L" if channels == 1 else "RGB", plainly=levels is None)
        resize = ImageOps.fit if crop else pillow.Image.resize
        return np.asarray(resize(image, (width, height), pillow.Resampling.BILINEAR)).reshape(shape)


def _deep_values(path: Path, image: "ImageFile") -> NDArray[Any]:
    if len(image.getbands()) == 1:
        return depth.grey_values(_upright(image))
    with _opened(path) as again:
        bands = depth.ask_for_low_bytes(again)
        low = np.asarray(_upright(again))[..., bands]
    return np.asarray(_upright(image))[..., bands].astype(np.uint16) << 8 | low


def _upright(image: "ImageFile") -> "ImageFile":
    from PIL import ImageOps

    image.load()
    image.getexif()
    image.info.pop("exif", None)  # Pillow would write it anew, which fails on some cameras' tags.
    ImageOps.exif_transpose(image, in_place=True)
    return image


@contextmanager
def _opened(path: Path, *, mend: bool = True) -> Iterator["ImageFile"]:
    """Given a path, Pillow would map the file into memory, and scramble a TIFF that is rotated."""
    pillow = _pillow()
    named = pillow.registered_extensions().get(path.suffix.lower())
    formats = [
        name
        for name, (reader, _) in pillow.OPEN.items()
        if name in (*_FORMATS, named) or not reader.__module__.startswith("PIL.")
    ]
    with path.open("rb") as file:
        image = pillow.open(file, formats=[name for name in formats if name not in _NEVER])
        if mend:
            depth.mend_tiff(image)
        yield image


def _pillow() -> Any:
    from PIL import Image

    _load_plug_ins()
    return Image


@cache
def _load_plug_ins() -> None:
    """Pillow does not look for them, and on the command line nobody else can."""
    from PIL.TiffImagePlugin import OPEN_INFO

    # It knows 16-bit TIFFs in which 0 is white in only one byte order.
    OPEN_INFO.setdefault((b"MM", 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))
    for name in ("pillow_heif", "pi_heif", "pillow_avif", "pillow_jxl", "pillow_jpls"):
        with suppress(ImportError):
            getattr(importlib.import_module(name), "register_heif_opener", lambda: None)()


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each of Pillow's decoders has its own ways to refuse.
        cause = getattr(error, "strerror", None) or error
        raise JariloValueError(f"cannot read the image {path}: {cause}") from error
