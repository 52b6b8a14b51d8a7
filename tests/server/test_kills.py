"""No acknowledged change is lost, whenever the server is killed."""

import collections
import contextlib
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from ocl_jax import Classifier

pytestmark = [pytest.mark.slow, pytest.mark.needs("fastapi")]

KILLS = 20 if os.environ.get("OCL_THOROUGH") else 2
CLIENTS, LABELS = 8, ["red", "green", "blue"]


def test_eight_clients_lose_nothing(in_a_process, picture, wait_for, tmp_path):
    # For each client's samples, the labels that may be stored; None is forgotten.
    possible = [{} for _ in range(CLIENTS)]
    photos, acknowledged = {}, collections.deque()

    def work(client, own, rng):
        with contextlib.suppress(requests.RequestException):  # the server has gone
            while True:
                label, living = rng.choice(LABELS), [i for i in own if None not in own[i]]
                photo = picture(label)
                assert client.send_images("/predict", photo).ok
                kind = rng.choice(["learn", "learn", "relabel", "forget"]) if living else "learn"
                if kind == "learn":
                    sample = client.send_images("/learn", photo, label=label).json()[0]["id"]
                    assert sample not in photos
                    photos[sample] = photo
                else:
                    sample, label = rng.choice(living), label if kind == "relabel" else None
                    own[sample].add(label)
                    body = {"ids": [sample]} | ({"label": label} if label else {})
                    assert client.post(f"/{kind}", json=body).ok
                own[sample] = {label}
                acknowledged.append(kind)

    rng = random.Random(0)
    for turn in range(KILLS + 1):
        server, before = in_a_process(), len(acknowledged)
        with ThreadPoolExecutor(CLIENTS) as pool:
            seeds = [random.Random(rng.random()) for _ in possible]
            clients = pool.map(work, [server.client.another() for _ in possible], possible, seeds)
            try:
                wait_for(lambda before=before: len(acknowledged) >= before + CLIENTS)
                time.sleep(rng.uniform(0, 0.7))
            finally:
                server.process.kill() if turn < KILLS else server.process.terminate()
            list(clients)
        server.process.join()
        classifier = Classifier.load(tmp_path / "w", read_only=True)
        stored = {each.id: each.label for each in classifier.samples()}
        for own in possible:
            assert all(stored.get(sample) in labels for sample, labels in own.items())
    assert server.process.exitcode == 0  # after SIGTERM
    sure = [i for own in possible for i in own if None not in own[i]]
    assert list(classifier.predict([photos[i] for i in sure])) == [stored[i] for i in sure]
    assert all(classifier.thumbnail(i, 12) for i in sure)
    assert len(list(tmp_path.glob("w/records/pictures/*"))) == len(classifier)
    print(collections.Counter(acknowledged))
