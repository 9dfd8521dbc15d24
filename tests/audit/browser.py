"""A report in a real Chromium."""

import os

from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from tests.support import need_program

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1300,1000",
]

# Where a canvas has a tone at full strength, as places in the window.
_PIXELS = """
const [canvas, tone] = arguments;
const sheet = new OffscreenCanvas(canvas.width, canvas.height);
const copy = sheet.getContext("2d", {willReadFrequently: true});
copy.fillStyle = getComputedStyle(canvas).getPropertyValue(`--${tone}`);
copy.fillRect(0, 0, 1, 1);
const words = (...area) => new Uint32Array(copy.getImageData(...area).data.buffer);
const [wanted] = words(0, 0, 1, 1);
copy.clearRect(0, 0, 1, 1);
copy.drawImage(canvas, 0, 0);
const {left, top} = canvas.getBoundingClientRect();
const found = [];
words(0, 0, canvas.width, canvas.height).forEach((word, at) => {
  if (word === wanted) found.push([left + at % canvas.width, top + Math.floor(at / canvas.width)]);
});
return found;
"""
_PAINTED = "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"


class Browser(webdriver.Chrome):
    def __init__(self, profile):
        options = webdriver.ChromeOptions()
        options.binary_location = need_program("chromium")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        for flag in (*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (not os.geteuid())):
            options.add_argument(flag)
        super().__init__(options, webdriver.ChromeService(need_program("chromedriver")))

    def load(self, page, fragment=""):
        self.get(page.as_uri() + fragment)
        self.settle()

    def settle(self):
        self.execute_async_script(_PAINTED)

    def all(self, selector):
        return self.find_elements("css selector", selector)

    def one(self, selector):
        return self.find_element("css selector", selector)

    def text(self, selector="body"):
        return self.execute_script(
            "return document.querySelector(arguments[0]).innerText", selector
        )

    def wait_for(self, selector, text):
        WebDriverWait(self, 60, 0.02).until(lambda _: text in self.text(selector), text)
        return self.text(selector)

    def pixels(self, chart, tone):
        canvas = self.one(f"#{chart} canvas")
        self.execute_script("arguments[0].scrollIntoView({block: 'center'})", canvas)
        self.settle()
        return self.execute_script(_PIXELS, canvas, tone)

    def drag(self, start, end):
        """From a place to itself, it is a click."""
        actions = webdriver.ActionChains(self, duration=0)
        pointer = actions.w3c_actions.pointer_action
        pointer.move_to_location(*start).pointer_down().move_to_location(*end).pointer_up()
        actions.perform()

    def complaints(self):
        """What the console has said since the last call."""
        return [entry["message"] for entry in self.get_log("browser")]
