# SPDX-License-Identifier: Apache-2.0
"""Debian's Chromium, headless, with a record of its console and of every request."""

import json
import os
import shutil

from selenium import webdriver
from selenium.webdriver.common.by import By
from support import missing


class Browser:
    def __init__(self):
        chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
        if not chromium or not driver:
            missing("needs Debian's chromium and chromium-driver")
        options = webdriver.ChromeOptions()
        options.binary_location = chromium
        for argument in (
            "--headless=new",
            "--window-size=1366,900",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            # Chromium's own services must not reach the network either.
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ):
            options.add_argument(argument)
        # Its sandbox refuses to start as root.
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(driver))
        self.url = None

    def open(self, path, theme="light"):
        self.driver.get("about:blank")
        self.complaints()
        self.driver.execute_cdp_cmd(
            "Emulation.setEmulatedMedia",
            {"features": [{"name": "prefers-color-scheme", "value": theme}]},
        )
        self.url = path.as_uri()
        self.driver.get(self.url)
        self.settle()

    def settle(self):
        """Waits until the page has been laid out and painted."""
        self.driver.execute_async_script(
            "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
        )

    def complaints(self):
        """Console messages, and requests for anything but the page, since the last call."""
        found = [entry["message"] for entry in self.driver.get_log("browser")]
        for entry in self.driver.get_log("performance"):
            message = json.loads(entry["message"])["message"]
            if message["method"] == "Network.requestWillBeSent":
                url = message["params"]["request"]["url"]
                if url not in (self.url, "data:,"):
                    found.append(url)
        return found

    def one(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)",
            selector,
        )

    def with_text(self, selector, text):
        return self.all(selector)[[text in found for found in self.texts(selector)].index(True)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.driver.quit()
