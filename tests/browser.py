"""Headless Chromium, which downloads into `downloads/` of the test's folder."""

import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver

FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--window-size=1300,900"),
    *("--autoplay-policy=no-user-gesture-required", "--mute-audio"),
)


def start():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("chromedriver is not installed")
    options = webdriver.ChromeOptions()
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium won't start as root otherwise
    for flag in (*FLAGS, *["--no-sandbox"] * is_root):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def open_page(browser, path):
    downloads = {"behavior": "allow", "downloadPath": str(Path("downloads").absolute())}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
    browser.get(Path(path).absolute().as_uri())
