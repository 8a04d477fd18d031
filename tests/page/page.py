"""The status page, as a user meets it."""

import base64
import io

from harness import wait_for
from PIL import Image
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

HOSTILE = """<img src=x onerror=alert(1)>'"&amp;$(id)\\"""


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, server, width=1280, height=900, scheme="light"):
        send = self.browser.execute_cdp_cmd
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        send("Emulation.setDeviceMetricsOverride", metrics)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        send("Emulation.setEmulatedMedia", {"features": features})
        self.browser.get(server.url)
        wait_for(lambda: self.text("#health") != "Connecting", "the first reply")

    def evaluate(self, expression, *arguments):
        return self.browser.execute_script(f"return {expression}", *arguments)

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        """Of the elements that can be seen. One script reads them, as charts are redrawn."""
        found = "[...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        return self.evaluate(f"{found}.map(e => e.innerText)", selector)

    def text(self, selector):
        return "\n".join(self.texts(selector))

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def choose(self, name, version=1):
        names = zip(self.texts(".model strong"), self.texts(".model label .quiet"), strict=True)
        index = list(names).index((name, f"v{version}"))
        self.find(f".model:nth-child({index + 1}) label").click()

    def wait_for_result(self):
        wait_for(lambda: self.text("#curl") or self.text("#trial-error"), "the result")

    def upload(self, path):
        self.find("#file").send_keys(str(path))
        self.wait_for_result()

    def run_json(self, text):
        self.find("#json").clear()
        self.find("#json").send_keys(text)
        self.find("#json-form .primary").click()
        self.wait_for_result()

    def run_text(self, text, second=""):
        """The driver cannot type an emoji, so the texts are set."""
        for selector, value in [("#text", text), ("#second-text", second)]:
            self.evaluate("arguments[0].value = arguments[1]", self.find(selector), value)
        self.find("#text-form .primary").click()
        self.wait_for_result()

    def scene(self):
        """The photo with what was found in it."""
        url = self.evaluate("arguments[0].toDataURL()", self.find("#scene canvas"))
        return Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))).convert("RGB")

    def picture(self):
        """The canvas's pixels, four numbers each."""
        canvas = self.find("#picture")
        pixels = "c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]"
        return self.evaluate(f"({pixels})(arguments[0])", canvas)
