"""Image files with unusual chunks, segments and samples."""

import struct
import zlib

import numpy as np
from pictures import (
    encode,
    noise,
    png_chunk,
)
from PIL import Image

PICTURE = noise(5, 9)
PNG, JPEG = encode(PICTURE), encode(PICTURE, "JPEG")
SIGNATURE, END = PNG[:8], PNG[-12:]


def png(before=b"", after=b""):
    return PNG[:33] + before + PNG[33:-12] + after + END


def header(width, height, depth=8, color=2):
    return SIGNATURE + png_chunk(
        b"IHDR", struct.pack(">IIBBBBB", width, height, depth, color, 0, 0, 0)
    )


# ---- Orientation ----


def exif(*values, order=">", code=3, format="H", count=1, tag=0x0112, gap=0):
    data = struct.pack(order + format, *values)
    field = data.ljust(4, b"\0") if len(data) <= 4 else struct.pack(order + "I", 26 + gap)
    head = (b"MM" if order == ">" else b"II") + struct.pack(order + "HI", 42, 8 + gap) + bytes(gap)
    return head + struct.pack(order + "HHHI", 1, tag, code, count) + field + bytes(4) + data


def xmp(orientation):
    return b'<rdf:Description tiff:Orientation="%d"/>' % orientation


def profile(data):
    return b"\nexif\n%8d\n%s\n" % (len(data), data.hex("\n", -36).encode())


def text(kind, keyword, value):
    packed = zlib.compress(value)
    bodies = {"tEXt": value, "zTXt": b"\0" + packed, "iTXt": b"\0\0en\0word\0" + value}
    bodies["iTXt packed"] = b"\1\0\0\0" + packed
    return png_chunk(kind[:4].encode(), keyword + b"\0" + bodies[kind])


EXIF, XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
PROFILE_KEY, XMP_KEY = b"Raw profile type exif", b"XML:com.adobe.xmp"


# ---- 16 bits ----


def deep_png(samples, orientation=1):
    height, width, channels = samples.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = png_chunk(b"eXIf", exif(orientation)) + png_chunk(b"IDAT", zlib.compress(rows))
    return header(width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels]) + chunks + END


def deep_noise(*shape):
    return np.random.default_rng(shape).integers(0, 65536, shape, np.uint16)


# ---- Flaws that spare the pixels ----


def flip(data, at, bits=1):
    data = bytearray(data)
    data[at] ^= bits
    return bytes(data)


ROWS = b"".join(b"\0" + row.tobytes() for row in np.asarray(PICTURE))
STREAM = zlib.compress(ROWS, 0)  # stored, so that a flipped bit is a wrong pixel


def png_of(*pieces):
    return header(*PICTURE.size) + b"".join(png_chunk(b"IDAT", piece) for piece in pieces) + END


def understated_window():
    image = Image.fromarray(np.tile(np.asarray(noise(2, 200)), (2, 1, 1)))
    stream = zlib.compress(b"".join(b"\0" + row.tobytes() for row in np.asarray(image)))
    return header(*image.size) + png_chunk(b"IDAT", b"\x08\x1d" + stream[2:]) + END


WHOLE = {
    "the checksum of IEND": flip(PNG, -1),
    "the checksum of IDAT": flip(PNG, -13),
    "the checksum of a late text": png(after=flip(text("tEXt", b"a", b"b"), -1)),
    "no IEND": PNG[:-12],
    "no checksums at the end": PNG[:-20],
    "junk for IEND": PNG[:-12] + bytes(40),
    "a stream without its checksum": png_of(STREAM[:-4]),
    "bytes after the stream": png_of(STREAM + b"more", b"", b"and more"),
    "a spare row": png_of(zlib.compress(ROWS + ROWS[:28])),
    "an unknown critical chunk": png(png_chunk(b"ABCD", b"a"), png_chunk(b"ABCD", b"a")),
    "a digit in a chunk's type": png(png_chunk(b"mk3d", b"a")),
    "a chunk of 9 MB": png(png_chunk(b"prIv", bytes(9_000_000))),
    "an understated window": understated_window(),
    "stray bytes in a JPEG": JPEG[:20] + b"abc" + JPEG[20:-2] + b"abc" + JPEG[-2:],
    "zeros for the end of a JPEG": JPEG[:-2] + bytes(16),
}
