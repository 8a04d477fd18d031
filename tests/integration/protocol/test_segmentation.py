"""Semantic segmentation: masks against Pillow's own enlargement of the scores."""

import base64
import io
import zlib

import graphs
import numpy as np
import pytest
from findings import constant_model, read_masks
from harness import run
from pictures import encode, noise, upright
from PIL import Image

TASK = {"task": "image-segmentation", "image": {"scale": 1}}
RANDOM = np.random.default_rng(0)
SCORES = RANDOM.normal(0, 1, (1, 20, 12, 16)).astype("f")
NAMES = [f"thing {i}" for i in range(20)]
PHOTO = encode(noise(203, 317))
CLASSES = RANDOM.integers(-1, 5, (1, 12, 16))

SAME = "(float[N,3,{0}] x) => (float[N,3,{0}] y) {{ y = Identity(x) }}"
GEOMETRIES = {
    "stretched": ("48,64", {}),
    "letterbox": ("64,64", {"resize": "letterbox"}),
    "cropped": ("64,64", {"resize": "shorter_side", "size": 64}),
    "whole": ("H,W", {"resize": "none"}),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("segmenters")

    def save(name, outputs, labels=None, **config):
        model = constant_model(outputs, "1,3,48,64")
        graphs.save(root, name, model, config={**TASK, **config}, labels=labels)

    save("scores", {"y": SCORES}, NAMES, task=None)
    save("classes_last", {"y": SCORES.transpose(0, 2, 3, 1)})
    save("auxiliary", {"aux": -SCORES, "out": SCORES})
    save("second", {"a": -SCORES, "b": SCORES}, classify={"output": "b"})
    save("infinite", {"y": np.concatenate([SCORES, np.full((1, 1, 12, 16), -np.inf, "f")], 1)})
    save("chosen", {"y": CLASSES})
    save("lone", {"y": SCORES[:, :1]}, ["road"])
    save("lone_of_two", {"y": SCORES[:, 0]}, ["field", "road"], classify={"activation": "none"})
    save("rivals", {"a": SCORES, "b": SCORES})
    save("mislabelled", {"y": SCORES}, NAMES[1:])
    save("nan", {"y": np.where(SCORES > 3, np.nan, SCORES)})
    save("flat", {"y": SCORES[0, 0, 0]})
    save("huge_class", {"y": CLASSES << 20})
    for name, (size, image) in GEOMETRIES.items():
        config = {"image": {"scale": 1, **image}}
        graphs.save(root, name, graphs.model(SAME.format(size)), config=config, labels="RGB")
    return root


@pytest.fixture(scope="module")
def server(serve_for_module, models):
    return serve_for_module(models)


def masks_of(server, model, file=PHOTO):
    reply = server.post(f"/models/{model}", file)
    assert reply.status == 200, reply.body
    return read_masks(reply.json())


def enlarge(planes, size=(317, 203)):
    return np.stack([Image.fromarray(plane).resize(size, Image.BILINEAR) for plane in planes])


def check(masks, scores, names):
    """Each pixel is in one mask, that of a class whose score is the best but for rounding."""
    assert list(masks) == [name for name in names if name in masks]
    assert (sum(mask.astype(int) for mask in masks.values()) == 1).all()
    for name, mask in masks.items():
        assert (scores[names.index(name)] > scores.max(0) - 1e-5)[mask].all()


@pytest.mark.parametrize("name", ["scores", "classes_last", "auxiliary", "second", "infinite"])
def test_scores_are_enlarged_before_the_best_is_taken(server, name):
    names = NAMES if name == "scores" else [str(i) for i in range(20)]
    check(masks_of(server, name), enlarge(SCORES[0]), names)


@pytest.mark.parametrize("size", [(16, 12), (17, 1100), (2000, 13)])
def test_any_proportions(server, size):
    masks = masks_of(server, "scores", encode(Image.new("RGB", size)))
    check(masks, enlarge(SCORES[0], size), NAMES)


def test_a_photo_that_is_smaller_than_the_grid(server):
    masks = masks_of(server, "scores", encode(Image.new("RGB", (1, 1))))
    assert list(masks) == [NAMES[SCORES[0, :, 5:7, 7:9].mean((1, 2)).argmax()]]


def test_chosen_classes_are_taken_from_the_nearest_point(server):
    expected = CLASSES[0].repeat(5, 0).repeat(7, 1)
    masks = masks_of(server, "chosen", encode(noise(*expected.shape)))
    assert list(masks) == list("01234")
    for name, mask in masks.items():
        np.testing.assert_array_equal(mask, expected == int(name))


def test_a_lone_score_has_a_threshold(server):
    (score,) = enlarge(SCORES[0, :1])
    for query, level in [("", 0), ("?mask_threshold=0.8&subtask=semantic", np.log(4))]:
        ((name, mask),) = masks_of(server, f"lone{query}").items()
        assert name == "road" and (mask == (score > level))[abs(score - level) > 1e-5].all()
    check(masks_of(server, "lone_of_two"), np.stack([0 * score + 0.5, score]), ["field", "road"])


def flag(orientation):
    image = Image.new("RGB", (300, 200), "red")
    image.paste("lime", (110, 0, 300, 200))
    image.paste("blue", (150, 120, 300, 200))
    return encode(image, "PNG", orientation)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_masks_lie_on_the_upright_original(server, name):
    for orientation in range(1, 9):
        file = flag(orientation)
        expected = np.asarray(upright(file)).transpose(2, 0, 1) > 0
        if name == "cropped":
            long_axis_last = expected if orientation < 5 else expected.transpose(0, 2, 1)
            long_axis_last[..., :50] = long_axis_last[..., 250:] = False
        actual = np.stack(list(masks_of(server, name, file).values()))
        assert actual.shape == expected.shape
        assert (actual != expected).any(0).mean() <= (0 if name == "whole" else 0.01)


def test_runs_of_every_length_are_written(server):
    """Row by row, the red run grows and the green one shrinks, past two of the longest copies."""
    red = np.tri(600, dtype=bool)
    pixels = 255 * np.dstack([red, ~red, 0 * red]).astype(np.uint8)
    segments = server.post("/models/whole", encode(Image.fromarray(pixels))).json()
    for segment, expected in zip(segments, [red, ~red], strict=True):
        file = base64.b64decode(segment["mask"])
        rows = zlib.decompress(file[file.index(b"IDAT") + 4 : -16])
        assert rows == (255 * np.pad(expected, [(0, 0), (1, 0)]).astype(np.uint8)).tobytes()
        assert Image.open(io.BytesIO(file)).size == (600, 600)


def test_each_image_of_a_list_has_its_own_masks(server):
    files = [flag(1), encode(Image.new("RGB", (9, 5), "blue")), flag(6)]
    body = {"inputs": [base64.b64encode(file).decode() for file in files]}
    alone = [server.post("/models/letterbox", file).json() for file in files]
    assert server.post("/models/letterbox", body).json() == alone


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("rivals", "set classify.output"),
        ("mislabelled", "19 labels, but output 'y' has 20 classes"),
        ("nan", "NaN"),
        ("flat", "no grid of scores"),
        ("huge_class", "too large for a class"),
        ("scores?subtask=panoptic", "must be semantic"),
        ("lone?mask_threshold=2", "from 0 to 1"),
    ],
)
def test_refusals(server, path, words):
    reply = server.post(f"/models/{path}", PHOTO)
    assert reply.status == 400 and words in reply.error, reply.body


def test_many_classes_of_a_large_photo_fit_a_small_budget(serve, tmp_path):
    """Enlarged, these scores would take 7 GB, and the masks 1.8 GB."""
    scores = RANDOM.normal(0, 1, (1, 150, 32, 32)).astype("f")
    folder = graphs.save(tmp_path, "m", constant_model({"y": scores}), config=TASK)
    server = serve(folder, "--max-memory-bytes=256M")
    reply = server.post("/models/m", encode(Image.new("RGB", (4000, 3000)), "JPEG"))
    assert reply.status == 200 and len(reply.json()) == 150 and len(reply.body) < 6e6
    (mask,) = read_masks([reply.json()[scores[0, :, -1, -1].argmax()]]).values()
    assert mask.shape == (3000, 4000) and mask[-1, -1]


def test_the_command_prints_the_same(server, models, tmp_path):
    (tmp_path / "photo.png").write_bytes(PHOTO)
    printed = run("predict", models / "scores", tmp_path / "photo.png").stdout
    assert printed == server.post("/models/scores", PHOTO).body.decode()
