import contextlib
import io
import multiprocessing
import socket
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from PIL import Image

from ocl_jax.cli.main import main

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


class Client(requests.Session):
    """Of a server on loopback, which no proxy may come between."""

    def __init__(self, port):
        super().__init__()
        self.port, self.url, self.trust_env = port, f"http://127.0.0.1:{port}", False

    def request(self, method, path, **settings):
        return super().request(method, self.url + path, **{"timeout": 120, **settings})

    def send_images(self, path, *images, label=None, **settings):
        files = [("images", ("photo.png", image)) for image in images]
        return self.post(path, files=files, data={"label": label}, **settings)

    def another(self):
        return Client(self.port)


@pytest.fixture
def picture():
    """The file of a synthetic picture of one noisy colour, another at each call."""
    seeds = iter(range(10**6))

    def paint(colour):
        noise = np.random.default_rng(next(seeds)).normal(COLOURS[colour], 25, (12, 12, 3))
        Image.fromarray(noise.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    return paint


@pytest.fixture
def wait_for():
    def wait(condition):
        deadline = time.monotonic() + 120
        while not (result := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return result

    return wait


@pytest.fixture
def in_a_thread():
    """Serve a classifier from this process, and return a client."""
    import uvicorn

    from ocl_jax.server import app, launch
    from ocl_jax.server.service import Service

    def start(classifier, token=""):
        listener = stack.enter_context(launch.listen("127.0.0.1", 0, token))
        service = stack.enter_context(contextlib.closing(Service(classifier)))
        config = uvicorn.Config(app.build(service, token), log_config=None, loop="asyncio")
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return stack.enter_context(Client(listener.getsockname()[1]))

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def in_a_process(tmp_path, wait_for):
    """Start `ocl-jax serve` on one directory and port. Each is forked after the slow imports."""
    import ocl_jax.server.launch  # noqa: F401 (skips the test where the extra is missing)

    context, processes = multiprocessing.get_context("forkserver"), []
    context.set_forkserver_preload(["ocl_jax.server.launch", "orbax.checkpoint", "faiss"])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_up():
        assert processes[-1].is_alive()
        with contextlib.suppress(requests.ConnectionError):
            return Client(port).get("/health").ok

    def start():
        line = ["serve", f"--workdir={tmp_path / 'w'}", f"--port={port}"]
        line += ["--backbone=pixels", "--resolution=4", "--no_token"]
        processes.append(context.Process(target=main, args=(line,)))
        processes[-1].start()
        wait_for(is_up)
        return SimpleNamespace(process=processes[-1], client=Client(port))

    yield start
    for process in processes:
        process.kill()
        process.join()
