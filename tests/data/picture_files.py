"""Image files that Pillow cannot write, and a folder of the kinds that release 0.1 misread."""

import struct
import zlib

import numpy as np
from PIL import Image, ImageCms


def png_16(values, transparent=()):
    """With 1 to 4 channels, and a filter that makes each byte depend on the pixel before."""
    height, width, channels = (values := np.atleast_3d(values)).shape
    pixels = values.astype(">u2").view(np.uint8)
    rows = np.diff(pixels, axis=1, prepend=pixels[:, :1] * 0).reshape(height, -1)
    chunks = {
        b"IHDR": struct.pack(">2I5B", width, height, 16, (0, 4, 2, 6)[channels - 1], 0, 0, 0),
        b"tRNS": np.array(transparent, ">u2").tobytes(),
        b"IDAT": zlib.compress(b"".join(b"\1" + row.tobytes() for row in rows)),
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in [*((name, data) for name, data in chunks.items() if data), (b"IEND", b"")]
    )


def tiff(values, photometric=1, *, order="<", deflate=False, bits=None, extra=None):
    height, width, channels = (values := np.atleast_3d(values)).shape
    data = values.astype(values.dtype.newbyteorder(order)).tobytes()
    if bits == 12:
        data = bytes.fromhex("".join(f"{x:03x}" for x in values.ravel()))
    data = zlib.compress(data) if deflate else data
    tags = {256: width, 257: height, 258: bits or 8 * values.itemsize, 259: 8 if deflate else 1}
    tags |= {262: photometric, 273: 8, 277: channels, 278: height, 279: len(data)}
    tags |= {339: "_uif".index(values.dtype.kind), **(extra or {})}
    entries = b"".join(struct.pack(f"{order}2HIH2x", x, 3, 1, tags[x]) for x in sorted(tags))
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return start + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def planar_tiff(values):
    """Uncompressed 16-bit colours, one plane after another."""
    size = values.nbytes // 3
    whole = bytearray(tiff(values.transpose(2, 0, 1).reshape(values.shape), 2, extra={284: 2}))
    for tag, lists in ((273, len(whole)), (279, len(whole) + 6)):
        place = whole.rindex(struct.pack("<2HI", tag, 3, 1))
        whole[place + 4 : place + 12] = struct.pack("<2I", 3, lists)
    return bytes(whole) + struct.pack("<6H", 8, 8 + size, 8 + 2 * size, size, size, size)


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# A colour space whose first primary is blue, and whose last is red.
BGR = SRGB.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")


def write_misread(folder):
    for n in range(20):
        (place := folder / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        noise = (np.arange(n * 48, n * 48 + 48) ** 2 % 251).astype(np.uint8).reshape(4, 4, 3)
        grey = noise[..., 0].astype(np.uint16)
        match n % 5:
            case 0:
                (place / f"{n}.tif").write_bytes(tiff(grey * 100, 0))
            case 1:
                (place / f"{n}.png").write_bytes(png_16(30000 + grey))
            case 2:
                Image.fromarray(np.dstack([noise | 240, noise[..., 0]])).save(place / f"{n}.png")
            case 3:
                Image.fromarray(noise).save(place / f"{n}.png", icc_profile=BGR)
            case 4:
                Image.new("RGB", (4, 4), "red").save(place / f"{n}.bmp")
