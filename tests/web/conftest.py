import os

import pytest
from selenium import webdriver

from tests.harness import program, until


@pytest.fixture(scope="session")
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in "--headless=new", "--disable-background-networking", "--disable-dev-shm-usage":
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield driver


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url, width=1200, look="light"):
        """`look` is light, dark, or print, which is tried from a dark screen."""
        scheme = {"name": "prefers-color-scheme", "value": "light" if look == "light" else "dark"}
        media = {"media": "print" if look == "print" else "", "features": [scheme]}
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.driver.get(url)
        self.check(width)

    def check(self, width=1200):
        """The console is silent, nothing is fetched, and nothing is wider than the screen."""
        run = self.driver.execute_script
        assert self.driver.get_log("browser") == []
        assert run("return performance.getEntriesByType('resource').length") == 0
        assert run("return document.documentElement.scrollWidth") <= width

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def texts(self, selector):
        return [" ".join(element.text.split()) for element in self.all(selector)]

    def facts(self, within):
        return dict(zip(self.texts(f"{within} dt"), self.texts(f"{within} dd"), strict=True))

    def plots(self, within="main"):
        return [plot.get_attribute("aria-label") for plot in self.all(f"{within} [role=img]")]

    def follow(self, element):
        """Clicks a link or a button, given by itself or by its text, and waits for the next page."""
        if isinstance(element, str):
            element = self.driver.find_element("xpath", f"//*[self::a or self::button][normalize-space()='{element}']")
        self.driver.execute_script("window.left = true")
        element.click()
        until(lambda: self.driver.execute_script("return !window.left && document.readyState == 'complete'"))

    def fill(self, **values):
        for name, value in values.items():
            self.driver.execute_script("arguments[0].value = arguments[1]", self.all(f"[name={name}]")[0], value)


@pytest.fixture
def browser(chromium):
    chromium.get_log("browser")  # what an earlier test left there
    return Browser(chromium)
