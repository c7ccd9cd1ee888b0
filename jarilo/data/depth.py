"""Images of more than 8 bits, and the range of their values that becomes 0 to 255."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jarilo import validation
from jarilo.errors import JariloTypeError

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

# The values that are black and white, in images of "integers" and in those of "floats".
Levels = Mapping[str, tuple[float, float]]
NOMINAL: Levels = {"integers": (0, 65535), "floats": (0, 1)}

_WHITES = (1, 255, 1023, 4095, 16383, 65535, 2**32 - 1)
_OUTLIERS = 0.005  # of an image's pixels, at each end
_FEWEST_SHADES = 16
_BITS, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339  # TIFF's tags
_DEEP_COLOUR = re.compile(r"'(R|RGB|RGBA|RGBX|LA);16([BLN])'")  # among Pillow's raw modes


class Measures(NamedTuple):
    kind: str
    ends: NDArray[Any]  # the least value, the two ends without outliers, and the greatest
    exact_whites: set[int]  # those with which 8 bits lose nothing


def checked_range(pair: Any) -> tuple[float, float]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise JariloTypeError(f"value_range must be a pair, (black, white), not {pair!r}")
    black = validation.number("value_range's black", pair[0])
    return black, validation.number("value_range's white", pair[1], above=black)


def restored(saved: Any) -> Levels | None:
    return None if saved is None else {kind: checked_range(x) for kind, x in saved.items()}


def is_deep(image: "ImageFile") -> bool:
    """For a file that is not loaded yet."""
    is_signed = getattr(image, "tag_v2", {}).get(_SAMPLE_FORMAT) == (2,)
    return is_signed or image.mode[0] in "IF" or bool(_DEEP_COLOUR.search(str(image.tile[:1])))


def mend_tiff(image: "ImageFile") -> None:
    """Pillow swaps the bytes of what libtiff has unpacked, and takes 16-bit planes for 8-bit."""
    if getattr(image, "use_load_libtiff", False):
        _change_raw_mode(image, r"(;\d+)B", r"\1N")
    elif (tags := getattr(image, "tag_v2", None)) and 16 in tags.get(_BITS, ()):
        _change_raw_mode(image, "^([RGBA])$", r"\1;16" + ("B" if tags.prefix == b"MM" else "L"))


def ask_for_low_bytes(image: "ImageFile") -> int | slice:
    """Of 16-bit colours Pillow keeps the high bytes, so we tell it another order of the bytes.

    The result picks the bands that then hold colours.
    """
    bands, order = _DEEP_COLOUR.findall(str(image.tile[:1]))[0]
    is_big = order == "B" or (order == "N" and sys.byteorder == "big")
    _change_raw_mode(image, "LA;16B", "ARGB")
    _change_raw_mode(image, ";16.", ";16L" if is_big else ";16B")
    return 0 if bands == "LA" else slice(3)


def _change_raw_mode(image: "ImageFile", old: str, new: str) -> None:
    for place, tile in enumerate(image.tile):
        raw, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        image.tile[place] = tile._replace(args=(re.sub(old, new, str(raw)), *rest))


def grey_values(image: "ImageFile") -> NDArray[Any]:
    """Above 8 bits, Pillow passes over what a TIFF's tags say that its values mean."""
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    if tags and image.mode in ("L", "I"):
        sign = "i" if tags.get(_SAMPLE_FORMAT) == (2,) else "u"
        values = values.view(f"{sign}{values.itemsize}")
    if tags.get(_BITS) == (12,):
        values = values << 4 | values >> 8
    return NOMINAL[_kind(values)][1] - values if tags.get(_PHOTOMETRIC) == 0 else values


def measure(values: NDArray[Any]) -> Measures:
    some = np.unique(values)
    steps = {white: np.float64(white / 255) for white in (1, 255, 65535, 2**32 - 1)}
    exact = {white for white, x in steps.items() if np.allclose(np.rint(some / x) * x, some, 1e-6)}
    return Measures(_kind(values), _ends(values), exact)


def choose_levels(images: Sequence[Measures]) -> Levels:
    """A usual range if it keeps the set's contrast, and otherwise the one that the set uses."""
    levels = {}
    for kind in sorted({image.kind for image in images}):
        ends = np.array([image.ends for image in images if image.kind == kind])
        exact = set.intersection(*(x.exact_whites for x in images if x.kind == kind))
        (least, low), (high, most) = ends[:, :2].min(0).tolist(), ends[:, 2:].max(0).tolist()
        if 0 < (spread := high - low) < (most - least) * _FEWEST_SHADES / 256:
            # Padding, or a few hot or dead pixels, would leave all the others nearly one grey.
            least, most = max(least, low - spread / 2), min(most, high + spread / 2)
        holding = [x for x in _WHITES if 0 <= least <= most <= x and (x > 1 or kind == "floats")]
        fitting = [x for x in holding if x in exact] + [x for x in holding if most - least >= x / 2]
        if least == most:
            fitting = holding
        levels[kind] = (0, fitting[0]) if fitting else (least, most + (least == most))
    return levels


def in_bytes(values: NDArray[Any], levels: Levels) -> NDArray[np.uint8]:
    """A kind of image that `levels` lack takes the narrowest known range that suits it."""
    kind, (_, low, high, _) = _kind(values), _ends(values)
    ranges = [levels[kind]] if kind in levels else [*levels.values(), NOMINAL[kind]]
    for black, white in sorted(ranges, key=np.ptp):
        if 2 * black - white <= low and high <= 2 * white - black:
            if values.ndim == 3 and (black, white) == NOMINAL[kind]:
                return (values >> 8).astype(np.uint8)  # as Pillow has them
            shades = (values - np.float64(black)) * (255 / (white - black))
            return np.rint(shades.clip(0, 255)).astype(np.uint8)
    raise ValueError(
        f"its values go from {low:g} to {high:g}, but {black:g} is black and {white:g} is white "
        "in training: save it on that scale, or train with a value_range that holds it"
    )


def _kind(values: NDArray[Any]) -> str:
    return "floats" if values.dtype.kind == "f" else "integers"


def _ends(values: NDArray[Any]) -> NDArray[Any]:
    if not np.isfinite(values).all():
        raise ValueError("some of its pixels are NaN or infinite: fill them in")
    least, most = values.min(), values.max()
    inner = values[(least < values) & (values < most)]  # Those two may be padding, however many.
    shares = [_OUTLIERS, 1 - _OUTLIERS]
    bulk = np.quantile(inner, shares, method="nearest") if inner.size else (np.inf, -np.inf)
    return np.array([least, *bulk, most], np.float64)
