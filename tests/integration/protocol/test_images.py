"""Files to tensors, through :preprocess, against Pillow."""

import io
import itertools
import struct
import zlib

import graphs
import numpy as np
import pytest
from harness import ROOT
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

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
MODELS = {
    "as_is": (FREE, None),
    "stored": (FREE, {"exif_orientation": False}),
    "on_orange": (FREE, {"background": [255, 128, 0]}),
    "bgr": (FREE, {"color_order": "bgr"}),
    "capped": (FREE, {"resize": "shorter_side", "size": 20, "max_size": 30, "crop": False}),
    "detr": (FREE, {"resize": "shorter_side", "size": 20, "max_size": 30, "size_rounding": "detr"}),
    "strided": (FREE, {"resize": "letterbox", "size": 64, "pad_multiple": 16, "pad_color": 9}),
    "centre": (FREE, {"resize": "none", "crop": [20, 30], "pad_color": 9}),
    "line": ("uint8[N,16,W,3]", None),
    "grey": ("uint8[N,12,10]", None),
    "unbatched": ("uint8[3,H,W]", None),
    "imagenet": ("float[N,3,224,224]", {"preset": "imagenet"}),
    "half": ("float16[N,28,28,3]", {"preset": "imagenet", "color_order": "bgr"}),
    "double": ("double[N,3,H,W]", {"scale": 0.5, "mean": [1, 2, 3], "std": 4}),
    "yolo": ("float[N,3,64,64]", {"preset": "yolo"}),
    "bare": ("float[N,3,8,8]", None),
    **{name: (FREE, {"size": [31, 45], "crop": [21, 29], "filter": name}) for name in FILTERS},
    **{f"{name}_tiny": (FREE, {"size": [5, 11], "filter": name}) for name in FILTERS},
    "fast": (FREE, {"size": [31, 45], "crop": [21, 29], "fast_decode": True}),
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    repository = tmp_path_factory.mktemp("images")
    for name, (port, block) in MODELS.items():
        model = graphs.model(f"({port} x) => ({port} y) {{ y = Identity(x) }}")
        graphs.save(repository, name, model, config={"image": block} if block else None)
    return repository


@pytest.fixture(scope="module")
def server(serve_for_module, repository):
    return serve_for_module(repository)


def resize(image, width, height, filter=Image.BILINEAR, box=None):
    """Before version 13, Pillow did not choose by itself to go down first."""
    is_old = int(Image.__version__.split(".")[0]) < 13
    left, top, right, bottom = box or (0, 0, *image.size)
    if is_old and image.height - height > 2 * max(image.width - width, 0):
        image = image.resize((image.width, height), filter, (0, top, image.width, bottom))
        top, bottom = 0, height
    return image.resize((width, height), filter, (left, top, right, bottom))


# ---- Decoding ----


@pytest.mark.parametrize(
    "format, mode, options",
    [
        *(("JPEG", "RGB", {"subsampling": s}) for s in ("4:4:4", "4:2:2", "4:2:0")),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"keep_rgb": True}),
        ("JPEG", "RGB", {"restart_marker_blocks": 2}),
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        ("WEBP", "RGB", {}),
        ("WEBP", "RGBA", {}),
        ("WEBP", "RGBA", {"lossless": True}),
        *(("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
    ],
)
def test_kinds_of_file(server, format, mode, options):
    image = noise(35, 51, 4 if mode in ("LA", "RGBA", "CMYK") else 3)
    image = Image.frombytes(mode, image.size, image.tobytes()) if mode == "CMYK" else image
    file = encode(image.convert(mode), format, **options)
    assert_same(tensor(server, "as_is", file + b"trailing bytes"), upright(file))


def test_pngsuite(server):
    files = sorted(PNGSUITE.glob("*.png"))
    if not files:
        pytest.skip(f"PngSuite is not in {PNGSUITE}")
    for path in files:
        image = Image.open(path)
        if image.mode == "I;16":
            expected = np.rint(np.asarray(image)[..., None] / 257)
        else:
            expected = np.asarray(image.convert("RGBA"))[..., :3]
        # Pillow drops the low byte of 16-bit colours, where inferd rounds.
        allowed = image.mode != "I;16" and path.stem.endswith("16")
        assert abs(tensor(server, "as_is", path.read_bytes()) - expected).max() <= allowed, path


def interlaced_png(levels):
    """Pillow writes none. Each pass is its first row and column, and its steps down and across."""
    passes = ["0088", "0488", "4084", "0244", "2042", "0122", "1021"]
    parts = [levels[y::down, x::across] for y, x, down, across in (map(int, p) for p in passes)]
    rows = b"".join(b"\0" + row.tobytes() for part in parts if part.size for row in part)
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", *levels.shape[1::-1], 8, 2, 0, 0, 1))
    return b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", zlib.compress(rows))


def test_interlaced_pngs_of_any_size(server):
    for height, width in itertools.product([1, 2, 3, 5, 8, 9, 71], [1, 2, 5, 9, 50]):
        image = noise(height, width)
        file = interlaced_png(np.asarray(image))
        assert_same(tensor(server, "as_is", file), image)
        assert_same(tensor(server, "bilinear", file), resize(image, 45, 31).crop((8, 5, 37, 26)))
        assert send(server, "as_is", file[:-12]).status == 400


def test_16_bits_are_scaled(server):
    file = encode(Image.fromarray(np.uint16([[0, 255, 256 * 100, 65535]])))
    assert tensor(server, "as_is", file)[0, 0, :, 1].tolist() == [0, 1, 100, 255]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_orientations(server, format):
    for orientation in range(10):
        file = encode(noise(14, 23), format, orientation)
        assert_same(tensor(server, "as_is", file), upright(file))
        assert_same(tensor(server, "stored", file), Image.open(io.BytesIO(file)))


def test_png_exif_after_the_pixels(server):
    exif = b"MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x0112, 3, 1, 6, 0, 0)
    file = encode(noise(5, 9))
    file = file[:-12] + png_chunk(b"eXIf", exif) + file[-12:]
    assert_same(tensor(server, "as_is", file), noise(5, 9).transpose(Image.ROTATE_270))


def test_alpha_blends_onto_a_background(server):
    image = noise(20, 20, 4)
    for file in (encode(image), encode(image.quantize(16)), encode(image, "WEBP", lossless=True)):
        above = Image.open(io.BytesIO(file)).convert("RGBA")
        blended = Image.alpha_composite(Image.new("RGBA", above.size, (255, 128, 0)), above)
        assert_same(tensor(server, "on_orange", file), blended.convert("RGB"))


# ---- Resizing ----


@pytest.mark.parametrize("name", FILTERS)
def test_filters_match_pillow(server, name):
    sizes = [(1, 1), (2, 150), (31, 45), (62, 90), (17, 20), (100, 301), (333, 77)]
    for (height, width), orientation in itertools.product(sizes, range(1, 9)):
        file = encode(noise(height, width), "JPEG", orientation)
        resized = resize(upright(file), 45, 31, Image.Resampling[name.upper()])
        assert_same(tensor(server, name, file), resized.crop((8, 5, 37, 26)))


@pytest.mark.parametrize("name", FILTERS)
def test_any_size_and_orientation(server, name):
    """Sizes around the rows that are held at once, and results that read many times as many."""
    random = np.random.default_rng(FILTERS.index(name))
    for _ in range(60):
        height, width = (int(2 ** random.uniform(0, 9.5)) for _ in range(2))
        file = encode(noise(height, width), "PNG", int(random.integers(1, 9)), compress_level=0)
        expected = resize(upright(file), 11, 5, Image.Resampling[name.upper()])
        assert_same(tensor(server, f"{name}_tiny", file), expected)


def drafted(file, shrink):
    """Pillow's draft mode, upright, and the part of its pixels that the picture fills."""
    image = Image.open(io.BytesIO(file))
    orientation, (width, height) = image.getexif()[0x0112], image.size
    image.draft(None, (width // shrink, height // shrink))
    image = ImageOps.exif_transpose(image).convert("RGB")
    width, height = np.array((height, width) if orientation > 4 else (width, height)) / shrink
    left = image.width - width if orientation in (2, 3, 6, 7) else 0
    top = image.height - height if orientation in (3, 4, 7, 8) else 0
    return image, (left, top, left + width, top + height)


@pytest.mark.parametrize("side, shrink", [(61, 1), (101, 2), (203, 4), (405, 8), (1001, 8)])
def test_fast_decode_is_pillows_draft_mode(server, side, shrink):
    for orientation, progressive in itertools.product(range(1, 9), [False, True]):
        file = encode(noise(side, side + 2), "JPEG", orientation, progressive=progressive)
        image, box = drafted(file, shrink)
        expected = resize(image, 45, 31, box=box).crop((8, 5, 37, 26))
        assert_same(tensor(server, "fast", file), expected)
        placed = [send(server, name, file).json()["images"] for name in ("fast", "bilinear")]
        assert placed[0] == placed[1]


def test_fast_decode_leaves_other_formats_alone_and_still_sees_damage(server):
    for format in ("PNG", "WEBP"):
        file = encode(noise(400, 400), format)
        assert send(server, "fast", file).json() == send(server, "bilinear", file).json()
    assert "cut off" in send(server, "fast", encode(noise(400, 400), "JPEG")[:-900]).error


def test_a_cpu_without_avx2_gets_the_same(serve, repository, server):
    file = encode(noise(100, 301))
    generic = serve(repository / "lanczos", env={"INFERD_ISA": "generic"})
    assert send(generic, "lanczos", file).json() == send(server, "lanczos", file).json()


def imagenet(image, size, crop):
    """torchvision's transform, as its documentation defines it."""
    width, height = (int(size * side / min(image.size)) for side in image.size)
    left, top = (round((side - crop) / 2) for side in (width, height))
    resized = np.asarray(resize(image, width, height))
    return (resized[top : top + crop, left : left + crop] / 255 - MEAN) / STD


@pytest.mark.parametrize("height, width", [(427, 640), (1003, 400), (50, 61)])
def test_imagenet_preset(server, height, width):
    file = encode(noise(height, width), "JPEG")
    expected = imagenet(upright(file), 256, 224).transpose(2, 0, 1)
    np.testing.assert_allclose(tensor(server, "imagenet", file)[0], expected, atol=1e-6)


def test_types_and_channel_orders(server):
    image = noise(40, 50)
    file, levels = encode(image), np.asarray(image)
    assert_same(tensor(server, "bgr", file), levels[..., ::-1])
    assert_same(tensor(server, "grey", file), resize(image.convert("L"), 10, 12))
    assert_same(tensor(server, "unbatched", file)[None], levels.transpose(2, 0, 1))
    expected = ((levels * 0.5 - [1, 2, 3]) / 4).transpose(2, 0, 1)
    np.testing.assert_array_equal(tensor(server, "double", file)[0], expected)
    expected = imagenet(image, 32, 28)[..., ::-1].astype(np.float16)
    np.testing.assert_array_equal(tensor(server, "half", file)[0].astype(np.float16), expected)


@pytest.mark.parametrize(
    "model, size, resized",
    [
        ("line", (40, 205), (82, 16)),
        ("capped", (50, 60), (24, 20)),
        ("capped", (90, 30), (10, 30)),
        ("capped", (90, 32), (10, 30)),
        ("detr", (90, 32), (11, 30)),
        ("detr", (50, 60), (24, 20)),
    ],
)
def test_free_sizes_keep_their_proportions(server, model, size, resized):
    assert_same(tensor(server, model, encode(noise(*size))), resize(noise(*size), *resized))


def test_a_crop_pads_what_is_missing(server):
    image = noise(15, 40)
    expected = np.pad(np.asarray(image)[:, 5:35], ((2, 3), (0, 0), (0, 0)), constant_values=9)
    assert_same(tensor(server, "centre", encode(image)), expected)


def test_a_letterbox_is_padded_to_a_multiple(server):
    image = noise(42, 128)
    expected = np.pad(resize(image, 64, 21), ((5, 6), (0, 0), (0, 0)), constant_values=9)
    assert_same(tensor(server, "strided", encode(image)), expected)


@pytest.mark.parametrize("orientation", [1, 6])
def test_letterbox_maps_a_box_back(server, orientation):
    image = Image.new("RGB", (320, 200))
    image.paste("white", (100, 50, 200, 125))
    file = encode(image, "PNG", orientation)
    reply = send(server, "yolo", file).json()
    plane, (placed,) = np.array(reply["inputs"]["x"])[0, 0], reply["images"]

    assert plane[0, 0] == plane[-1, -1] == pytest.approx(114 / 255)
    assert (placed["width"], placed["height"]) == upright(file).size
    ys, xs = np.nonzero(plane > 0.9)
    corners = np.array([[xs.min(), ys.min()], [xs.max() + 1, ys.max() + 1]])
    box = (corners - placed["offset"]) / placed["scale"]
    assert box.ravel().tolist() == pytest.approx(upright(file).getbbox())


# ---- Refusals ----

OTHER_FORMATS = {
    **{name: encode(noise(8, 8), name) for name in ("GIF", "TIFF", "BMP", "PPM")},
    "HEIC": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic",
    "AVIF": b"\0\0\0\x1cftypavif\0\0\0\0avifmif1miaf",
    "animated WebP": encode(
        noise(8, 8), "WEBP", save_all=True, append_images=[noise(8, 8).rotate(90)]
    ),
}


@pytest.mark.parametrize("name", OTHER_FORMATS)
def test_other_formats_are_named(server, name):
    reply = send(server, "as_is", OTHER_FORMATS[name])
    assert reply.status == 415 and name in reply.error


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_cut_off_file(server, format):
    file = encode(noise(600, 300), format)
    reply = send(server, "imagenet", file[: len(file) * 95 // 100])
    assert reply.status == 400 and "cut off" in reply.error


def test_a_jpeg_that_was_cut_and_closed(server):
    file = encode(noise(64, 64), "JPEG")
    reply = send(server, "as_is", file[: len(file) // 2] + b"\xff\xd9")
    assert reply.status == 400 and "JPEG" in reply.error


@pytest.mark.parametrize(
    "width, height, words", [(40000, 40000, "--max-image-pixels"), (1, 100000, "on a side")]
)
def test_size_is_judged_on_the_header(server, width, height, words):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    reply = send(server, "imagenet", b"\x89PNG\r\n\x1a\n" + header)
    assert reply.status == 413 and words in reply.error


def test_endless_scans(server):
    file = encode(noise(16, 16), "JPEG", progressive=True)
    first = file.index(b"\xff\xda")
    scan = file[first : file.index(b"\xff\xc4", first)]
    reply = send(server, "as_is", file[:first] + scan * 1000 + file[first:])
    assert reply.status == 413 and "scans" in reply.error


def test_a_float_input_needs_a_config(server):
    reply = send(server, "bare", encode(noise(8, 8)))
    assert reply.status == 400 and "preprocessor_config.json" in reply.error
    assert "imagenet" not in reply.error and reply.error.endswith("each preset reproduces")


def test_the_bundled_model_reads_its_sample(serve):
    folder = ROOT / "models" / "digits"
    reply = serve(folder).post("/v1/models/digits:classify", (folder / "sample.png").read_bytes())
    label, probability = reply.json()["results"][0][0]
    assert label == "7" and probability > 0.9
