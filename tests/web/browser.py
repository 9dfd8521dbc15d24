"""The page in a real Chromium, which has no WebGL."""

import os
import subprocess
import sys
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from tests.support import need_program

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-3d-apis",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1300,1000",
]

_SETTLED = """
const done = arguments[0];
const look = () => (document.body.ariaBusy === "false" ? done() : setTimeout(look, 10));
requestAnimationFrame(() => requestAnimationFrame(look));
"""
# Each trial that a chart draws: its trace's name, its data, and its place in the window.
_POINTS = """
const {_fullData, _fullLayout: {xaxis, yaxis}} = arguments[0];
const {left, top} = arguments[0].getBoundingClientRect();
return _fullData.filter((trace) => trace.visible === true && trace.customdata).flatMap((trace) =>
  trace.customdata.map((trial, at) => {
    const [x, y] = [trace.base ? trace.base[at] + trace.x[at] / 2 : trace.x[at], trace.y[at]];
    const place = [left + xaxis._offset + xaxis.d2p(x), top + yaxis._offset + yaxis.d2p(y)];
    return {trial, name: trace.name, mode: trace.mode, x, y, place: place.map(Math.round)};
  })).filter(({trial}) => trial >= 0);
"""


class Browser(webdriver.Chrome):
    def __init__(self, profile):
        options = webdriver.ChromeOptions()
        options.binary_location = need_program("chromium")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        for flag in (*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (not os.geteuid())):
            options.add_argument(flag)
        super().__init__(options, webdriver.ChromeService(need_program("chromedriver")))

    def load(self, page, fragment="#study-0"):
        """A page that is open already only changes its view."""
        self.get((page if isinstance(page, str) else page.as_uri()) + fragment)
        self.settle()

    def settle(self):
        self.execute_async_script(_SETTLED)

    def all(self, selector):
        return self.find_elements("css selector", selector)

    def one(self, selector):
        return self.find_element("css selector", selector)

    def text(self, selector="body"):
        script = "return document.querySelector(arguments[0])?.innerText ?? ''"
        return self.execute_script(script, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((n) => n.textContent)"
        return self.execute_script(script, selector)

    def column(self, place):
        return self.texts(f"#trials tbody td:nth-child({place + 1})")

    def until(self, holds):
        return WebDriverWait(self, 40, 0.05).until(lambda _: holds())

    def wait_for(self, selector, text):
        self.until(lambda: text in self.text(selector))
        self.settle()
        return self.text(selector)

    def reach(self, found):
        self.execute_script("arguments[0].scrollIntoView({block: 'center'})", found)
        self.settle()
        return found

    def button(self, within, text):
        return self.all(f"{within} button")[self.texts(f"{within} button").index(text)]

    def press(self, within, text):
        self.reach(self.button(within, text)).click()
        self.settle()

    def choose(self, name, option):
        Select(self.one(f"select[name={name}]")).select_by_visible_text(option)
        self.settle()

    def keys(self, *keys):
        webdriver.ActionChains(self, duration=0).send_keys(*keys).perform()
        self.settle()

    def filter(self, text):
        """As if it were pasted over what was there."""
        self.execute_script("filter.focus({preventScroll: true}); filter.select()")
        self.execute_cdp_cmd("Input.insertText", {"text": text})
        self.settle()

    def plot(self, chart, place=0):
        return self.reach(self.all(f"#{chart} .plot")[place])

    def points(self, chart, place=0):
        return self.execute_script(_POINTS, self.plot(chart, place))

    def point(self, chart, trial, place=0):
        return next(each for each in self.points(chart, place) if each["trial"] == trial)

    def ranges(self, chart):
        script = "const {xaxis, yaxis} = arguments[0].layout; return [xaxis.range, yaxis.range]"
        return self.execute_script(script, self.plot(chart))

    def hover(self, place):
        actions = webdriver.ActionChains(self, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(*place)
        actions.perform()

    def drag(self, start, end):
        """From a place to itself, it is a click."""
        actions = webdriver.ActionChains(self, duration=0)
        pointer = actions.w3c_actions.pointer_action
        pointer.move_to_location(*start).pause(0.06)  # plotly looks at the pointer every 50 ms.
        pointer.pointer_down().move_to_location(*end).pointer_up()
        actions.perform()
        self.settle()

    @contextmanager
    def screen(self, width, height, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        try:
            self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
            self.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
            yield
        finally:
            self.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
            self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})

    def complaints(self):
        """What the console has said since the last call."""
        return [entry["message"] for entry in self.get_log("browser")]


@contextmanager
def served(path):
    """The real command: its process, its address, and its line for a tunnel."""
    command = [sys.executable, "-m", "atune", "serve", str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, server.stdout.readline().strip(), server.stdout.readline().strip()
        finally:
            server.terminate()
