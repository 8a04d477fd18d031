"""What surrounds the pixels of a file, and samples of 16 bits, against Pillow."""

import io
import itertools
import random
import struct
import zlib

import graphs
import numpy as np
import pytest
from odd_files import (
    END,
    EXIF,
    JPEG,
    PICTURE,
    PNG,
    PROFILE_KEY,
    ROWS,
    STREAM,
    WHOLE,
    XMP,
    XMP_KEY,
    deep_noise,
    deep_png,
    exif,
    flip,
    header,
    png,
    png_of,
    profile,
    text,
    xmp,
)
from pictures import (
    FILTERS,
    FREE,
    PNGSUITE,
    assert_same,
    encode,
    noise,
    png_chunk,
    send,
    tensor,
    upright,
)
from PIL import Image, ImageOps

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, about odd EXIF

FLOATS = "float[N,H,W,3]"
MODELS = {
    "as_is": (FREE, None),
    "stored": (FREE, {"exif_orientation": False}),
    "exact": ("double[N,H,W,3]", {"scale": 1}),
    "grey": ("float[N,H,W]", {"layout": "nhw", "scale": 1, "background": [255, 128, 0]}),
    "padded": (
        "float[N,3,20,30]",
        {"resize": "none", "pad_color": [9, 8, 7], "background": [255, 128, 0]}
        | {"color_order": "bgr", "scale": 0.5, "mean": [1, 2, 3], "std": 4},
    ),
    **{f: (FLOATS, {"scale": 1, "size": [31, 45], "crop": [21, 29], "filter": f}) for f in FILTERS},
}


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    repository = tmp_path_factory.mktemp("image_files")
    for name, (port, block) in MODELS.items():
        model = graphs.model(f"({port} x) => ({port} y) {{ y = Identity(x) }}")
        graphs.save(repository, name, model, config={"image": block} if block else None)
    return serve_for_module(repository)


def jpeg(*segments):
    segments = (b"\xff\xe1" + struct.pack(">H", len(data) + 2) + data for data in segments)
    return JPEG[:20] + b"".join(segments) + JPEG[20:]


def assert_upright(server, file, turns=True):
    assert (upright(file).size != PICTURE.size) == turns
    assert_same(tensor(server, "as_is", file), upright(file))


@pytest.mark.parametrize("format", ["JPEG", "WEBP"])
def test_xmp(server, format):
    element = b"<a>tiff:Orientation tiff:Orientation>x<tiff:Orientation>%d</tiff:Orientation>"
    for n in range(10):
        for packet in (xmp(n), element % n):
            assert_upright(server, encode(PICTURE, format, xmp=packet), turns=5 <= n <= 8)
    for n in (0, 1, 3, 8):
        assert_upright(server, encode(PICTURE, format, n, xmp=xmp(6)), turns=n == 8)
    file = encode(PICTURE, format, exif=EXIF + exif(1, tag=0x0128), xmp=xmp(6))
    assert_upright(server, file)
    assert_same(tensor(server, "stored", file), Image.open(io.BytesIO(file)))


@pytest.mark.parametrize("kind", ["tEXt", "zTXt", "iTXt", "iTXt packed"])
def test_png_text(server, kind):
    for keyword, value in [
        (XMP_KEY, xmp(6)),
        (XMP_KEY, b" " * 100000 + xmp(7)),
        (PROFILE_KEY, profile(EXIF + exif(8))),
        (PROFILE_KEY, profile(exif(5, order="<", gap=70000))),
    ]:
        assert_upright(server, png(before=text(kind, keyword, value)))
        assert_upright(server, png(after=text(kind, keyword, value)))
        assert_upright(server, png(text(kind, keyword + b"2", value)), turns=False)


def test_which_png_chunk_wins(server):
    chunks = [
        png_chunk(b"eXIf", exif(2)),
        png_chunk(b"eXIf", EXIF + exif(3)),
        png_chunk(b"eXIf", exif(1, tag=0x0128)),
        text("tEXt", b"exif", exif(4)),
        text("zTXt", PROFILE_KEY, profile(exif(5))),
        text("tEXt", PROFILE_KEY, profile(exif(6))),
        text("iTXt", XMP_KEY, xmp(7)),
        text("zTXt", XMP_KEY, xmp(8)),
        png_chunk(b"zTXt", XMP_KEY + b"\0\0not zlib"),
    ]
    for before, after in itertools.permutations(chunks[:-1], 2):
        assert_same(tensor(server, "as_is", png(before, after)), upright(png(before, after)))
    assert_upright(server, png(chunks[-1]), turns=False)


def test_jpeg_segments(server):
    long = exif(6, gap=70000)
    assert_upright(server, jpeg(EXIF + long[:60000], EXIF + long[60000:]))
    assert_upright(server, jpeg(EXIF + exif(6), EXIF + exif(3)))
    assert_upright(server, jpeg(EXIF + EXIF + exif(6)))
    assert_upright(server, jpeg(XMP + xmp(3), XMP + xmp(6)))
    assert_upright(server, jpeg(b"other\0" + xmp(6)), turns=False)
    for stray in (b"\xff\xd0", b"\xff\xff", b"\xff\0", b"abc"):
        assert_upright(server, JPEG[:20] + stray + jpeg(EXIF + exif(6))[20:])


@pytest.mark.parametrize("order", "<>")
def test_types_of_the_tag(server, order):
    def check(turns, *values, **entry):
        block = exif(*values, order=order, **entry)
        assert_upright(server, jpeg(EXIF + block, XMP + xmp(3)), turns)

    formats = {3: "H", 4: "I", 6: "b", 8: "h", 9: "i", 11: "f", 12: "d", 13: "I", 16: "Q"}
    for code, format in formats.items():
        check(True, 6, code=code, format=format)
    check(True, 12, 2, code=5, format="II")
    check(True, -12, -2, code=10, format="ii")
    check(True, 6, 1, 1, format="3H", count=3)
    check(False, 13, 2, code=5, format="II")
    check(False, 6, 0, code=5, format="II")
    check(False, 6, count=0)
    for code in (0, 1, 2, 7, 14, 99):
        check(False, 6, code=code, format="B")


def test_compressed_text_is_bounded(server):
    hidden = png(text("zTXt", XMP_KEY, b" " * 2**21 + xmp(6)))
    reply = send(server, "as_is", hidden)
    assert reply.status == 413 and "image.exif_orientation" in reply.error
    assert_same(tensor(server, "stored", hidden), PICTURE)
    early = png(text("zTXt", XMP_KEY, xmp(6) + b" " * 2**21) * 1000)
    assert_same(tensor(server, "as_is", early), PICTURE.transpose(Image.ROTATE_270))


def test_12_bits_keep_their_depth(server):
    samples = np.arange(4096).reshape(64, 64, 1)
    np.testing.assert_array_equal(
        tensor(server, "exact", deep_png(samples))[0], samples.repeat(3, 2) / 257
    )


@pytest.mark.parametrize("name", FILTERS)
def test_16_bits_are_resized(server, name):
    """Pillow resizes floats without clamping, so the test clamps after each of its passes."""
    for (height, width), orientation in itertools.product([(17, 20), (150, 40)], range(1, 9)):
        samples = deep_noise(height, width, 3)
        actual = tensor(server, name, deep_png(samples, orientation))[0]
        for c in range(3):
            plane = upright_plane(samples[..., c], orientation)
            down_first = plane.height - 31 > 2 * max(plane.width - 45, 0)
            for size in [(plane.width, 31) if down_first else (45, plane.height), (45, 31)]:
                resized = plane.resize(size, Image.Resampling[name.upper()])
                plane = Image.fromarray(np.asarray(resized).clip(0, 65535))
            expected = np.asarray(plane)[5:26, 8:37] / 257
            np.testing.assert_allclose(actual[..., c], expected, atol=0.1 / 257)


def upright_plane(samples, orientation):
    image = ImageOps.exif_transpose(
        Image.open(io.BytesIO(deep_png(samples[..., None], orientation)))
    )
    return Image.fromarray(np.asarray(image, np.float32))


@pytest.mark.parametrize("channels", [2, 4])
def test_16_bits_are_blended_and_padded(server, channels):
    samples = deep_noise(15, 40, channels)
    alpha = samples[..., -1:] / 65535
    rgb = samples[..., :-1] / 257 * alpha + np.array([255, 128, 0]) * (1 - alpha)
    grey = tensor(server, "grey", deep_png(samples))[0]
    np.testing.assert_allclose(grey, rgb @ [0.299, 0.587, 0.114], atol=1 / 257)
    canvas = np.full((20, 30, 3), [9.0, 8, 7])
    canvas[2:17] = rgb[:, 5:35]
    expected = ((canvas[..., ::-1] * 0.5 - [1, 2, 3]) / 4).transpose(2, 0, 1)
    np.testing.assert_allclose(tensor(server, "padded", deep_png(samples))[0], expected, atol=1e-5)


def suite(pattern):
    return sorted(PNGSUITE.glob(pattern)) or pytest.skip(f"PngSuite is not in {PNGSUITE}")


def test_16_bits_of_pngsuite(server):
    for path in suite("*16.png"):
        samples = np.rint(tensor(server, "exact", path.read_bytes())[0] * 257).astype(int)
        image = Image.open(path)
        if image.mode == "I;16":
            np.testing.assert_array_equal(samples[..., 1], image)
        else:
            np.testing.assert_array_equal(samples >> 8, np.asarray(image.convert("RGBA"))[..., :3])


@pytest.mark.parametrize("name", WHOLE)
def test_whole_pixels_are_taken(server, name):
    assert_same(tensor(server, "as_is", WHOLE[name]), upright(WHOLE[name]))


@pytest.mark.parametrize(
    "file",
    [
        png_of(flip(STREAM, 20)),
        png_of(zlib.compress(ROWS[:-28])),
        png_of(STREAM[:-5]),
        flip(png_of(STREAM[:-4], STREAM[-4:]), 60),
        flip(png_of(STREAM[:-4]), 60),
        flip(PNG, 23),
    ],
    ids=["stream", "row", "byte", "late checksum", "one checksum", "height"],
)
def test_damaged_pixels_are_refused(server, file):
    reply = send(server, "as_is", file)
    assert reply.status == 400 and "PNG" in reply.error


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_needs_its_pixels_and_no_end_marker(server, options):
    file = encode(noise(20, 20), "JPEG", **options)
    assert_same(tensor(server, "as_is", file[:-2]), upright(file))
    markers = [at for at in range(4, len(file) - 2) if file[at] == 0xFF]
    for length in [*markers, len(file) - 4]:
        reply = send(server, "as_is", file[:length])
        assert reply.status == 400 and "cut off" in reply.error, length


def test_more_alphas_than_colours(server):
    palette = png_chunk(b"PLTE", bytes([10] * 3 + [20] * 3)) + png_chunk(b"tRNS", b"\xff\0\xff")
    file = header(2, 1, color=3) + palette + png_chunk(b"IDAT", zlib.compress(b"\0\0\1")) + END
    assert pillows(file)[0, :, 3].tolist() == [255, 0]
    assert tensor(server, "grey", file).tolist() == [[[10, 151]]]


def pillows(file):
    try:
        return np.asarray(Image.open(io.BytesIO(file)).convert("RGBA"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


def test_mutations_of_pngsuite(server):
    """The answer is the intact picture or a refusal, and no refusal if Pillow gets it intact."""
    rng = random.Random(1)
    for path in suite("*.png"):
        intact = path.read_bytes()
        answer, pixels = send(server, "as_is", intact).body, pillows(intact)
        for _ in range(10):
            at = rng.choice([rng.randrange(len(intact)), len(intact) - rng.randrange(1, 24)])
            file = rng.choice([intact[:at], flip(intact, at, 1 << rng.randrange(8))])
            reply = send(server, "as_is", file)
            if reply.status == 200:
                assert reply.body == answer, (path, at, len(file))
            elif np.array_equal(pillows(file), pixels):
                # Pillow may stop before it meets the damage, which no checksum then rules out.
                assert len(file) == len(intact) and at < len(file) - 16, (path, at, reply.error)
