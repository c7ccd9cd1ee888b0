"""What an image shows: its colours in sRGB, on a ground where it is transparent."""

import io
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from jarilo.data import depth

_NEAR = 24  # Within so many shades of its ground, a shape is hard to see.
_MUCH = 0.2  # of an outline


def with_bytes(image: Image.Image, values: NDArray[Any], levels: depth.Levels) -> Image.Image:
    """A deep image in 8 bits, with its transparency and its profile."""
    made = Image.fromarray(depth.in_bytes(values, levels))
    made.info["icc_profile"] = image.info.get("icc_profile")
    if "transparency" in image.info:
        made.putalpha(Image.fromarray(np.atleast_3d(values != image.info["transparency"]).any(2)))
    elif image.mode == "RGBA":
        made.putalpha(image.getchannel("A"))
    return made


def as_seen(image: Image.Image, mode: str, *, plainly: bool) -> Image.Image:
    """Release 0.1 read `plainly`: without the profile, and always on white."""
    profile, alpha = image.info.get("icc_profile"), None
    base = (
        "CMYK" if image.mode == "CMYK" else "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    )
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode == "La" else "RGBA")
        alpha = image.getchannel("A")
    image = image.convert(base)
    if profile and not plainly and (transform := _to_srgb(profile, base)):
        image = transform.apply(image)
    if alpha is not None and alpha.getextrema() != (255, 255):
        ground = 255 if plainly else _ground(image.convert(mode), alpha)
        paper = Image.new("RGBA", image.size, (ground,) * 3)
        image = Image.alpha_composite(
            paper, Image.merge("RGBA", (*image.convert("RGB").split(), alpha))
        )
    return image.convert(mode)


@lru_cache(16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None  # Viewers too pass over a profile that is damaged, or is for another mode.
    # The many spellings of sRGB itself would only add rounding errors, and time.
    probe = Image.frombytes(mode, (256, 1), np.random.default_rng(0).bytes(256 * len(mode)))
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None


def _ground(image: Image.Image, alpha: Image.Image) -> int:
    """White, unless much of the shapes' outline would vanish on it. Then black, or else grey."""
    padded = np.pad(np.asarray(alpha), 1, "edge")
    sides = [padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]]
    drops = padded[1:-1, 1:-1] - np.minimum.reduce([padded[1:-1, 1:-1], *sides])
    outline, weights = np.atleast_3d(np.asarray(image))[drops > 0], drops[drops > 0]
    if weights[outline.min(1) > 255 - _NEAR].sum() <= _MUCH * weights.sum():
        return 255
    return 0 if weights[outline.max(1) < _NEAR].sum() <= _MUCH * weights.sum() else 128
