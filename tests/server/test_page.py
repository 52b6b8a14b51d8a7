"""The page, in headless Chromium."""

import os
import shutil

import pytest

from ocl_jax import Classifier

pytestmark = [pytest.mark.slow, pytest.mark.needs("fastapi", "selenium")]

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server
--use-fake-device-for-media-stream --use-fake-ui-for-media-stream"""
MARKUP = "<img src=x>green"


@pytest.fixture
def browser(tmp_path, monkeypatch):
    from selenium import webdriver

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    driver = shutil.which("chromedriver")
    if not (chromium and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and chromedriver")
    monkeypatch.setenv("no_proxy", "localhost,127.0.0.1")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)
    for flag in [*FLAGS.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}"]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def test_teach_correct_and_restart(browser, in_a_process, in_a_thread, picture, wait_for, tmp_path):
    from selenium.webdriver import ActionChains, Keys

    def texts(selector):
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((each) => each.checkVisibility()).map((each) => each.innerText)"""
        return browser.execute_script(script, selector)

    def expect(selector, *wanted):
        wait_for(lambda: texts(selector) == list(wanted))

    def find(selector):
        return browser.find_element("css selector", selector)

    def add(colour):
        count = len(texts(".card"))
        (path := tmp_path / f"{count}.png").write_bytes(picture(colour))
        find("#files").send_keys(str(path))
        wait_for(lambda: len(texts(".card .actions")) > count)

    def press(*keys):
        ActionChains(browser).send_keys(*keys).perform()

    server = in_a_process()
    browser.get(server.client.url)
    expect("#welcome h2", "This classifier knows nothing yet")
    add("red")
    press(Keys.TAB, Keys.TAB, "red", Keys.ENTER)
    expect("#classes .label", "red")
    add("green")
    press(Keys.TAB, Keys.TAB, Keys.TAB, MARKUP, Keys.ENTER)
    expect("#classes .label", MARKUP, "red")

    add("green")
    expect(".card:first-child .choices button", f"Yes, {MARKUP}", "No, red")
    find(".choices button:last-child").click()  # the mistake
    expect("#classes .count", "1", "2")
    expect(".card:first-child .choices button", f"No, {MARKUP}", "Forget it")
    find(".choices button").click()
    expect("#classes .count", "2", "1")
    assert not browser.get_log("browser")

    browser.get("about:blank")
    server.process.terminate()
    server.process.join()
    browser.get(in_a_process().client.url)
    expect("#classes .label", MARKUP, "red")
    expect("#figures dd", "3", "2", "0%")
    add("green")
    expect(".card h2", MARKUP)
    wait_for(lambda: find(".nearest img").get_property("naturalWidth") == 12)
    find("#use-camera").click()
    wait_for(lambda: any(texts("#live")))
    find("#snap").click()
    expect("#teach-all label", "One class for these 2 photos")
    phone = {"width": 340, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 340

    token = "a-dummy-token-for-tests"
    browser.get(in_a_thread(Classifier.load(tmp_path / "w", read_only=True), token).url)
    expect("#sign-in button", "Open")
    find("#sign-in input").send_keys(token, Keys.ENTER)
    expect("#read-only", "read-only")
    expect("#classes .count", "2", "1")
    browser.get("about:blank")
