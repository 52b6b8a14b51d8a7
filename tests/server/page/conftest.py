"""The page in headless Chromium and Firefox, behind a relay that can cut the network."""

import contextlib
import os
import shutil
import socket
import threading
import time

import pytest

from ocl_jax import Classifier

CHROMIUM_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --no-proxy-server
--disable-background-networking --disable-component-update --disable-sync --disable-dev-shm-usage
--use-fake-device-for-media-stream --use-fake-ui-for-media-stream"""
ENTER = "\ue007"  # WebDriver's code for that key
FIREFOX_SETTINGS = {
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    "network.proxy.type": 0,
    "network.dns.forceResolve": "127.0.0.1",  # so that it reaches nothing but this machine
}
# It keeps errors, and holds back the time to undo until a test lets that pass.
STATE = "return [window.errors, document.body.innerText]"
WATCH = """
window.errors = [];
addEventListener("error", (event) => errors.push(event.message));
addEventListener("unhandledrejection", (event) => errors.push(String(event.reason)));
window.undoTimers = new Map();
const [set, clear] = [setTimeout, clearTimeout];
window.setTimeout = (action, delay) => {
  const timer = set(delay === 10000 ? () => {} : action, delay);
  if (delay === 10000) undoTimers.set(timer, action);
  return timer;
};
window.clearTimeout = (timer) => undoTimers.delete(timer) || clear(timer);
"""


def installed(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    return path or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {names[0]}")


@pytest.fixture(scope="session", params=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    from selenium import webdriver

    if request.param == "chromium":
        options, kind = webdriver.ChromeOptions(), webdriver.Chrome
        options.binary_location = installed("chromium", "chromium-browser")
        service = webdriver.ChromeService(installed("chromedriver"))
        profile = f"--user-data-dir={tmp_path_factory.mktemp('profile')}"
        for flag in [*CHROMIUM_FLAGS.split(), profile, *["--no-sandbox"] * (os.geteuid() == 0)]:
            options.add_argument(flag)
    else:
        options, kind = webdriver.FirefoxOptions(), webdriver.Firefox
        options.binary_location = installed("firefox", "firefox-esr")
        service = webdriver.FirefoxService(installed("geckodriver"))
        options.add_argument("--headless")
        for name, value in FIREFOX_SETTINGS.items():
            options.set_preference(name, value)
    options.enable_bidi = True  # which can make a window as narrow as a phone
    options.unhandled_prompt_behavior = "accept"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "localhost,127.0.0.1")
        with kind(options, service) as driver:
            yield driver


class Relay:
    """Passes connections on to a port of loopback, except while it is cut."""

    def __init__(self, port):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.is_cut, self._port, self._open = False, port, []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.is_cut = True
        while self._open:
            with contextlib.suppress(OSError):
                self._open.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self.listener.accept()[0]:
                if self.is_cut:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._port))
                self._open += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, target):
        with contextlib.suppress(OSError), source:
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


class Page:
    """What a user can see and do. `other` is a second client of the same server."""

    def __init__(self, browser, relay, other, folder, picture):
        self.browser, self.relay, self.other = browser, relay, other
        self.run, self._folder, self._picture = browser.execute_script, folder, picture

    def open(self, fragment=""):
        self.browser.get("about:blank")
        self.browser.get(f"{self.relay.url}/{fragment}")
        self.run(WATCH)

    def resize(self, width, height):
        window = self.browser.current_window_handle
        self.browser.browsing_context.set_viewport(window, {"width": width, "height": height})
        self.until(lambda: self.run("return innerWidth") == width)

    def texts(self, selector):
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((each) => each.checkVisibility()).map((each) => each.textContent)"""
        return self.run(script, selector)

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, str(self.run(STATE))
            time.sleep(0.02)

    def expect(self, selector, *wanted):
        self.until(lambda: self.texts(selector) == list(wanted))

    def expect_part(self, selector, part):
        self.until(lambda: part in "".join(self.texts(selector)))

    def expect_stored(self, **counts):
        self.until(lambda: self.other.get("/classes").json() == counts)

    def find(self, selector, place=0):
        self.until(lambda: len(self.texts(selector)) > max(place, 0))
        found = self.browser.find_elements("css selector", selector)
        return [each for each in found if each.is_displayed()][place]

    def click(self, selector, place=0):
        self.find(selector, place).click()

    def actions(self):
        from selenium.webdriver import ActionChains

        return ActionChains(self.browser, duration=0)

    def press(self, *keys, holding=None):
        chain = self.actions().key_down(holding) if holding else self.actions()
        chain.send_keys("".join(keys).replace("\n", ENTER))
        (chain.key_up(holding) if holding else chain).perform()

    def label(self, text):
        self.find("#label input").send_keys(text + ENTER)

    def add(self, *photos):
        """Choose files, each given as a colour or as its bytes."""
        folder = self._folder / str(time.monotonic_ns())
        folder.mkdir()
        paths = [folder / f"photo {number}.png" for number in range(len(photos))]
        for path, photo in zip(paths, photos, strict=True):
            path.write_bytes(self._picture(photo) if isinstance(photo, str) else photo)
        self.until(lambda: self.texts("#title"))
        self.browser.find_element("id", "files").send_keys("\n".join(map(str, paths)))

    def let_time_to_undo_pass(self):
        self.until(lambda: self.run("return undoTimers.size"))
        self.run("undoTimers.forEach((action) => action()); undoTimers.clear()")


@pytest.fixture
def classifier(tmp_path):
    return Classifier.create(tmp_path / "w", "pixels", 4, keep_pictures=True)


@pytest.fixture
def visit(browser, classifier, in_a_thread, picture, tmp_path):
    """Teach so many photos of each colour, serve the classifier, and open its page."""
    pages = []

    def start(fragment="", *, served=classifier, token="", **counts):
        for colour, count in counts.items():
            served.learn([picture(colour) for _ in range(count)], colour)
        other = in_a_thread(served, token)
        pages.append(page := Page(browser, Relay(other.port), other, tmp_path, picture))
        page.open(fragment)
        page.resize(1000, 700)
        return page

    yield start
    errors = browser.execute_script("return window.errors ?? []")
    browser.get("about:blank")
    for page in pages:
        page.relay.close()
    assert not errors
