"""Writes a baseline JPEG with NumPy alone. All its codes of a kind have one length."""

import struct

import numpy as np

STEP = 12  # of quantization, at every frequency
DC_SYMBOLS = list(range(12))
AC_SYMBOLS = [0, 0xF0] + [run << 4 | size for run in range(16) for size in range(1, 11)]
ZIGZAG = sorted(
    range(64), key=lambda i: (i // 8 + i % 8, i // 8 if (i // 8 + i % 8) % 2 else i % 8)
)
TO_YCBCR = [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]


def segment(marker, data):
    return struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data


def huffman_table(number, code_bits, symbols):
    counts = [len(symbols) * (bits == code_bits) for bits in range(1, 17)]
    return segment(0xC4, bytes([number, *counts, *symbols]))


def magnitude(value):
    size = abs(value).bit_length()
    return size, f"{value if value > 0 else value + (1 << size) - 1:0{size}b}" if size else ""


def encode_block(coefficients, last_dc):
    size, bits = magnitude(coefficients[0] - last_dc)
    parts, run = [f"{size:04b}{bits}"], 0
    for value in coefficients[1:]:
        if value:
            size, bits = magnitude(value)
            symbols = [0xF0] * (run // 16) + [run % 16 << 4 | size]
            parts += [*(f"{AC_SYMBOLS.index(symbol):08b}" for symbol in symbols), bits]
        run = 0 if value else run + 1
    return "".join(parts) + "0" * 8 * (run > 0)


def encode(pixels):
    """Of [height, width, RGB], with sides that are multiples of 8."""
    height, width, _ = pixels.shape
    planes = pixels @ np.transpose(TO_YCBCR) - [128, 0, 0]
    blocks = planes.reshape(height // 8, 8, width // 8, 8, 3).transpose(0, 2, 4, 1, 3)
    cosines = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) / 2
    cosines[0] /= 2**0.5
    spectra = np.rint(cosines @ blocks @ cosines.T / STEP).astype(int).reshape(-1, 64)
    spectra = spectra[:, ZIGZAG].tolist()
    bits = "".join(
        encode_block(block, spectra[i - 3][0] if i >= 3 else 0) for i, block in enumerate(spectra)
    )
    bits += "1" * (-len(bits) % 8)
    frame = struct.pack(">BHHB", 8, height, width, 3) + bytes([1, 17, 0, 2, 17, 0, 3, 17, 0])
    parts = [
        b"\xff\xd8",
        segment(0xDB, bytes([0] + [STEP] * 64)),
        segment(0xC0, frame),
        huffman_table(0x00, 4, DC_SYMBOLS),
        huffman_table(0x10, 8, AC_SYMBOLS),
        segment(0xDA, bytes([3, 1, 0, 2, 0, 3, 0, 0, 63, 0])),
        int(bits, 2).to_bytes(len(bits) // 8, "big").replace(b"\xff", b"\xff\x00"),
        b"\xff\xd9",
    ]
    return b"".join(parts)


def photo(seed, height, width):
    """Waves of colour, with grain."""
    random = np.random.default_rng(seed)
    places = np.stack(np.mgrid[:height, :width], -1)
    waves = 60 * np.sin(places @ random.normal(0, 0.05, (2, 3))) + random.uniform(70, 185, 3)
    return encode(np.clip(waves + random.normal(0, 5, (height, width, 1)), 0, 255))
