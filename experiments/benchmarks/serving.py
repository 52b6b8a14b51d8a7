"""The rate of served predictions against that of `Classifier.explain` on a batch; and latencies.

python -m experiments.benchmarks.serving --workdir=runs/grocery --photos=flowers/images

It serves a copy of the classifier on loopback. Each client sends one photo a request, and the
next as soon as that is answered. The clients share the machine with the server.
"""

import http.client
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from absl import app, flags
from urllib3 import encode_multipart_formdata

from ocl_jax import Classifier

_WORKDIR = flags.DEFINE_string("workdir", None, "A classifier of pictures.", required=True)
_PHOTOS = flags.DEFINE_string("photos", None, "A folder of JPEGs that it lacks.", required=True)
_SECONDS = flags.DEFINE_float("seconds", 10, "Of each measure.")
_CLIENTS, _BATCH = 8, 64


def in_process(classifier: Classifier, photos: Iterator[bytes]) -> float:
    """Return the photos a second that `explain` takes in batches."""
    classifier.explain(itertools.islice(photos, _BATCH))
    began, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < _SECONDS.value:
        count += len(classifier.explain(itertools.islice(photos, _BATCH), 5))
    return count / seconds


def client(address: str, path: str, label: str, photos: Iterator[bytes]) -> list[float]:
    """Return the seconds that each of its requests took."""
    connection, times = http.client.HTTPConnection(address), []
    deadline = time.perf_counter() + _SECONDS.value
    while (began := time.perf_counter()) < deadline:
        body, kind = encode_multipart_formdata({"images": ("a.jpg", next(photos)), "label": label})
        connection.request("POST", path, body, {"Content-Type": kind})
        response = connection.getresponse()
        if (answer := response.read()) and response.status != 200:
            raise RuntimeError(answer)
        times.append(time.perf_counter() - began)
    return times


def main(_: list[str]) -> None:
    paths = sorted(Path(_PHOTOS.value).rglob("*.jpg"))
    photos = itertools.cycle([path.read_bytes() for path in paths])
    classifier = Classifier.load(_WORKDIR.value, read_only=True)
    label = str(next(iter(classifier.classes())))

    def measure(predicting: int, teaching: int) -> None:
        routes = ["/predict"] * predicting + ["/learn"] * teaching
        began = time.perf_counter()
        with ThreadPoolExecutor(len(routes)) as pool:
            times = list(pool.map(lambda path: client(address, path, label, photos), routes))
        seconds = time.perf_counter() - began
        for path, lists in (("/predict", times[:predicting]), ("/learn", times[predicting:])):
            if flat := list(itertools.chain(*lists)):
                p50, p99 = 1e3 * np.percentile(flat, [50, 99])
                print(
                    f"{predicting} predict, {teaching} teach {path:9}{len(flat) / seconds:6.1f}/s, "
                    f"{len(flat) / seconds / rate:.2f}x; p50 {p50:.0f} ms, p99 {p99:.0f} ms",
                    flush=True,
                )

    with tempfile.TemporaryDirectory() as folder:
        classifier.save(folder)
        line = [sys.executable, "-m", "ocl_jax.cli.main", "serve", f"--workdir={folder}"]
        line += ["--port=0", "--no_token", "--keep_pictures"]
        with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                classifier.explain(itertools.islice(photos, 2))
                address = server.stdout.readline().strip().removeprefix("http://")
                rate = in_process(classifier, photos)
                print(f"In process, {_BATCH} at a time: {rate:.1f}/s", flush=True)
                for clients in ((_CLIENTS, 0), (1, 0), (_CLIENTS - 1, 1), (0, _CLIENTS)):
                    measure(*clients)
            finally:
                server.terminate()
    print(f"The server ended with status {server.returncode}.")


if __name__ == "__main__":
    app.run(main)
