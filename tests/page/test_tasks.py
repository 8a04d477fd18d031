"""The status page draws the answer to a model's task."""

import json
import subprocess

import graphs
import numpy as np
import pytest
from findings import constant_model, write_tagger
from harness import Server
from page import HOSTILE
from pictures import encode
from PIL import Image
from tiny_models import write_model
from tiny_tokenizers import write_tokenizer

GREY = (128, 128, 128)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("tasks")
    config = {"image": {"scale": 1}, "classify": {"label_offset": 0}}
    boxes = {"boxes": np.float32([[16, 32, 48, 56]]), "scores": np.float32([0.9]), "labels": [1]}
    graphs.save(root, "boxes", constant_model(boxes), config=config, labels=["a", HOSTILE])
    classes = {"y": [[[0, 0], [0, 0], [0, 0], [1, -1]]]}
    config["task"] = "image-segmentation"
    graphs.save(root, "masks", constant_model(classes), config=config, labels=["sky", HOSTILE])
    write_tagger(root / "entities", ["O", f"B-{HOSTILE}", f"I-{HOSTILE}", "B-LOC", "I-LOC"])
    pooled = {"inferd": {"text": {"pooling": "mean"}}}
    write_tokenizer(write_model(root / "vectors", **pooled), max_tokens=16)
    write_tokenizer(write_model(root / "classes", head="ForSequenceClassification"), max_tokens=16)
    with Server(root) as started:
        yield started


@pytest.fixture
def photo(tmp_path):
    """It is stored on its side, and is 100x200 when upright."""
    (tmp_path / "photo.jpg").write_bytes(encode(Image.new("RGB", (200, 100), GREY), "JPEG", 6))
    return tmp_path / "photo.jpg"


def run_curl(page, folder=None):
    return json.loads(subprocess.check_output(page.text("#curl"), shell=True, cwd=folder))


def colour_at(scene, x, y):
    return scene.getpixel((int(x * scene.width), int(y * scene.height)))


def test_a_box_is_drawn_on_the_upright_photo(page, server, photo):
    page.open(server)
    page.choose("boxes")
    assert "object-detection" in page.text(".model dl") and page.text("#text-form") == ""
    page.upload(photo)
    assert page.texts("#answer .name") == [HOSTILE] and page.texts("#answer b") == ["90.0%"]
    assert run_curl(page, photo.parent)[0]["label"] == HOSTILE
    scene = page.scene()
    assert scene.height == 2 * scene.width
    assert all(colour_at(scene, *edge) != GREY for edge in [(0.25, 0.7), (0.75, 0.7), (0.5, 0.875)])
    assert all(colour_at(scene, *away) == GREY for away in [(0.5, 0.7), (0.2, 0.7), (0.5, 0.9)])

    page.run_json('{"instances": "x"}')
    assert page.text("#trial-error") and page.text("#result") == ""


def test_masks_are_laid_over_the_photo(page, server, photo):
    page.open(server)
    page.choose("masks")
    page.upload(photo)
    assert page.texts("#answer .name") == ["sky", HOSTILE]
    assert page.texts("#answer b") == ["75.0%", "12.5%"]
    scene = page.scene()
    sky, more_sky, other, none = (colour_at(scene, x, y) for y in (0.7, 0.8) for x in (0.3, 0.7))
    assert sky == more_sky and len({sky, other, none}) == 3 and none == GREY


def test_entities_are_marked_in_a_text_that_stays_text(page, server):
    text = f"😀😀 Ada Lovelace {HOSTILE} to Bright"
    page.open(server)
    page.choose("entities")
    assert page.text("#drop") == "" and not page.find("#second-text").is_displayed()
    page.run_text(text)
    assert page.texts("mark") == [f"Ada Lovelace{HOSTILE}", "BrightLOC"]
    assert page.text(".marked") == text.replace("lace", f"lace{HOSTILE}") + "LOC"
    assert [each["word"] for each in run_curl(page)] == ["Ada Lovelace", "Bright"]
    assert page.evaluate("document.querySelectorAll('main img').length") == 0


def test_a_text_or_a_pair_is_classified(page, server):
    page.open(server)
    page.choose("classes")
    answers = []
    for second in ["", "the dog runs"]:
        page.run_text("the cat sleeps", second)
        answers += run_curl(page)
        assert page.texts("#answer .name") == [each["label"] for each in answers[-1]]
        assert page.texts("#answer b") == [f"{each['score']:.1%}" for each in answers[-1]]
    assert answers[0] != answers[1]


def test_a_vector_is_shown_and_a_cut_is_told(page, server):
    page.open(server)
    page.choose("vectors")
    page.run_text("the cat")
    shown = page.text("#answer code").strip("[]").split(", ")[:-1]
    assert list(map(float, shown)) == pytest.approx(np.ravel(run_curl(page))[:6], rel=0.01)
    assert "32 numbers" in page.text("#answer") and "cut" not in page.text("#answer")
    page.run_text("the cat " * 20)
    assert "cut to the model's limit" in page.text("#answer")


def test_a_photo_fits_a_narrow_screen(page, server, photo):
    page.open(server, 320)
    page.choose("boxes")
    page.upload(photo)
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    size = page.find("#scene canvas").size
    assert size["height"] == pytest.approx(2 * size["width"], abs=2)
