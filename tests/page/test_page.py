"""Headless Chromium drives the status page."""

import base64
import json
import os
import re
import subprocess

import graphs
import numpy as np
import pytest
from harness import ROOT, fake_gpus, wait_for
from page import HOSTILE
from PIL import Image
from selenium.webdriver import Keys

DIGITS = ROOT / "models" / "digits"
SAMPLE = DIGITS / "sample.png"
SAMPLE_LABEL = "7"


def best_label(page):
    assert page.text("#trial-error") == ""
    return page.texts("#answer .name")[0]


def run_curl(page, **variables):
    line = page.text("#curl")
    env = {**os.environ, **variables}
    return json.loads(subprocess.check_output(line, shell=True, cwd=DIGITS, env=env))


def test_the_sample_digit_is_read(page, server):
    page.open(server)
    assert page.text("#health") == "Ready"
    page.choose("digits")
    page.upload(SAMPLE)
    assert best_label(page) == SAMPLE_LABEL

    (classes,) = run_curl(page)["results"]
    assert page.texts("#answer .name") == [label for label, _ in classes]
    assert page.texts("#answer b") == [f"{score:.1%}" for _, score in classes]
    full = page.find("#answer .track").rect["width"]
    assert page.find("#answer .track i").rect["width"] == pytest.approx(classes[0][1] * full, abs=1)

    expected = Image.open(SAMPLE).convert("L").resize((8, 8), Image.BILINEAR).convert("RGBA")
    assert page.picture() == np.asarray(expected).ravel().tolist()
    steps = server.post("/v1/models/digits:profile", SAMPLE.read_bytes()).json()["steps"]
    assert len(page.texts(".timeline i")) == len(steps) and "Conv" in page.text("#profile")

    loaded = page.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    assert loaded and all(url.startswith(f"{server.url}/") for url in loaded)


@pytest.mark.parametrize("kind", ["drop", "paste"])
def test_a_file_may_be_dropped_or_pasted(page, server, kind):
    page.open(server)
    page.choose("digits")
    script = """const [kind, bytes] = arguments, data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], "sample.png"));
        document.body.dispatchEvent(kind === "drop"
            ? new DragEvent(kind, {dataTransfer: data, bubbles: true})
            : new ClipboardEvent(kind, {clipboardData: data, bubbles: true}));"""
    page.browser.execute_script(script, kind, list(SAMPLE.read_bytes()))
    page.wait_for_result()
    assert best_label(page) == SAMPLE_LABEL


@pytest.mark.parametrize("name", ["nchw", "nhwc_bgr"])
def test_the_picture_has_its_own_colours_again(page, server, tmp_path, name):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    image = Image.fromarray(pixels)
    image.save(tmp_path / "noise.png")
    encoded = base64.b64encode((tmp_path / "noise.png").read_bytes()).decode()
    page.open(server)
    page.choose(name)
    page.run_json(json.dumps({"instances": [{"b64": encoded}]}))
    assert page.picture() == np.asarray(image.convert("RGBA")).ravel().tolist()


def test_models_are_described(page, server):
    page.open(server)
    page.choose("digits")
    details = page.text(".model dl")
    for words in ["image FP32 [batch, 1, 8, 8]", "cpu:0", "Up to 32 rows", "keeps rows apart"]:
        assert words in details
    page.choose("mixes")
    assert re.search("One request at a time .*make_y", page.text(".model dl"))
    page.choose("broken")
    (status,) = server.get("/v1/models/broken").json()["model_version_status"]
    assert page.text(".model .error") == status["status"]["error_message"]
    assert "Failed" in page.text(".model:has(:checked)") and page.text("#trial") == ""


def test_json_goes_to_the_chosen_version(page, server):
    page.open(server)
    for version, answer in [(1, [[2, 4]]), (2, [[3, 6]])]:
        page.choose("scale", version)
        page.run_json('{"instances": [[1, 2]]}')
        assert json.loads(page.text("#answer pre")) == run_curl(page) == {"predictions": answer}
    page.run_json('{"instances": [[NaN]]}')
    assert "NaN" in page.text("#answer pre") and page.text("#seen") == ""
    page.run_json('{"instances": "x"}')
    refusal = server.post("/v1/models/scale:predict", {"instances": "x"}).error
    assert page.text("#trial-error") == refusal and page.text("#result") == ""


def test_names_and_labels_stay_text(page, server):
    page.open(server)
    page.choose(HOSTILE)
    page.run_json('{"instances": [[1, 5, 2]]}')
    assert best_label(page) == page.text("#trial-name") == HOSTILE
    assert HOSTILE in page.text(".model dl") and HOSTILE in page.text("#profile")
    assert run_curl(page)["results"][0][0][0] == HOSTILE
    assert page.evaluate("document.querySelectorAll('main img').length") == 0


def test_the_charts_follow_the_load(page, server):
    def figure(selector):
        return float(re.match(r"[\d,.]*", page.text(selector))[0].replace(",", "") or 0)

    def load_until(condition):
        wait_for(lambda: server.infer("heavy", {"x": np.ones((24, 256), "f")}) and condition())

    page.open(server)
    load_until(lambda: figure("#batch .headline") == 24)
    assert figure("#rate .headline") > 0 and figure("#latency li:nth-child(5) b") > 0
    for chart in ["#rate .accent", "#latency .stage-compute", "#batch svg *", "#busy svg *"]:
        drawn = "[...document.querySelectorAll(arguments[0])].some(e => e.getAttribute('d'))"
        assert page.evaluate(drawn, chart), chart
    cores = re.findall(rb"^inferd_core_busy", server.get("/metrics").body, re.M)
    assert len(page.texts("#busy li")) == len(cores)

    page.choose("digits")
    page.find("#only-chosen").click()
    assert page.text("#rate .headline strong") == "0"
    page.choose("heavy")
    load_until(lambda: figure("#batch .headline") == 24)


def test_a_gpu_has_a_chart(page, serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.mlp(2, 4, 2), config={"devices": ["gpu:1"]})
    server = serve(folder, env=fake_gpus("delay_us=20000"))
    page.open(server)
    assert "gpu:1" in page.text(".model dl")

    def is_shown_busy():
        server.predict("net", [[1, 2]])
        return re.search(r"gpu:1\s+[1-9]", page.text("#busy"))

    wait_for(is_shown_busy)


def test_the_page_follows_the_server(page, serve, tmp_path):
    server = serve(tmp_path, "--poll-ms=20")
    page.open(server)
    assert "no models" in page.text("#models")
    graphs.save(tmp_path, "late", graphs.scale(2))
    wait_for(lambda: page.text("#trial-name") == "late")
    server.stop()
    wait_for(lambda: page.text("#health") == "Unreachable")


def test_a_key_is_asked_for_once(page, serve, tmp_path):
    (tmp_path / "key").write_text("s3cret\n")
    server = serve(DIGITS, "--api-key-file", tmp_path / "key")
    page.open(server)
    assert page.text("#health") == "Locked" and page.text("main") == ""
    page.press("wrong", Keys.ENTER)
    wait_for(lambda: page.text("#key-error"))
    page.press("s3cret", Keys.ENTER)
    wait_for(lambda: page.text("main"))
    page.open(server)
    page.upload(SAMPLE)
    assert best_label(page) == SAMPLE_LABEL and "s3cret" not in page.text("body")
    assert run_curl(page, KEY="s3cret")["results"][0][0][0] == SAMPLE_LABEL


def test_the_keyboard_is_enough(page, server):
    def tab_to(selector):
        for _ in range(10):
            page.press(Keys.TAB)
            if page.evaluate("document.activeElement.matches(arguments[0])", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    page.open(server)
    tab_to(".model input")
    page.press(Keys.DOWN, Keys.DOWN)
    assert page.text("#trial-name") == "digits"
    tab_to("#file")
    assert page.find("#drop").value_of_css_property("outline-style") == "solid"
    tab_to("#example")
    page.press(Keys.ENTER, Keys.TAB, Keys.ENTER)
    page.wait_for_result()
    assert len(page.texts("#answer .name")) == 5
    tab_to("#copy")


@pytest.mark.parametrize(("width", "scheme"), [(320, "dark"), (390, "light"), (800, "dark")])
def test_it_fits_a_narrow_screen(page, server, width, scheme):
    page.open(server, width, scheme=scheme)
    page.choose("digits")
    page.upload(SAMPLE)
    parts = "[...document.querySelectorAll('body :not(.name *)')]"
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert max(page.evaluate(f"{parts}.map(e => e.getBoundingClientRect().right)")) <= width
    background = page.find("body").value_of_css_property("background-color")
    assert (int(re.search(r"\d+", background)[0]) < 64) == (scheme == "dark")


def test_versions_stand_side_by_side(page, serve, tmp_path):
    for version in 1, 2:
        graphs.save(tmp_path, "net", graphs.scale(version), version, {"traffic": {"1": 3, "2": 1}})
    server = serve(tmp_path)
    page.open(server)
    for version in [1] * 30 + [2] * 10:
        server.predict(f"net/versions/{version}", [[1]])
    for _ in range(10):
        server.post("/v1/models/net/versions/2:predict", b"?")

    def cells():
        script = "[...document.querySelectorAll('#versions tbody tr')]"
        return page.evaluate(script + ".map(row => [...row.cells].map(cell => cell.textContent))")

    wait_for(lambda: [row[3] for row in cells()] == ["40%", "60%"], "all the requests to show")
    canary, stable = cells()
    assert canary[:3] + canary[5:7] == ["net", "v2", "25%", "50%", "0%"]
    assert stable[:3] + stable[5:7] == ["net", "v1", "75%", "0%", "0%"]
    assert all(cell.endswith("s") for cell in canary[7:] + stable[7:])
