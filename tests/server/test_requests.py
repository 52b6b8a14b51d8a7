"""The server's answers and refusals, over loopback."""

import errno
import http.client
import io
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from ocl_jax import Classifier
from ocl_jax.cli.main import main
from ocl_jax.storage import checkpoints
from tests.server.conftest import Client

pytestmark = pytest.mark.needs("fastapi")

TOKEN = "a-dummy-token-for-tests"


@pytest.fixture
def classifier(tmp_path):
    return Classifier.create(tmp_path / "w", "pixels", 4, "acm", keep_pictures=True)


def measure(client, name):
    lines = client.get("/metrics").text.splitlines()
    return float(next(line for line in lines if line.startswith(f"{name} ")).split()[1])


def test_each_change_is_on_disk_when_answered(in_a_thread, classifier, picture, tmp_path, wait_for):
    def stored():
        return Classifier.load(tmp_path / "w", read_only=True)

    client, replica = in_a_thread(classifier), in_a_thread(stored())
    photos, odd = [picture(colour) for colour in ("red", "red", "green")], '<b>"é"</b>'
    assert client.send_images("/predict", photos[0]).json()[0]["label"] is None
    assert client.send_images("/learn", *photos, label=" red ").json()[2]["id"] == 2
    answer = client.send_images("/learn", *photos[1:], label=["red", "lime"]).json()
    assert answer == [{"id": 1, "outcome": "known"}, {"id": 2, "outcome": "corrected"}]
    assert stored().classes() == {"lime": 1, "red": 2}
    assert client.post("/relabel", json={"ids": [1], "label": odd}).ok
    assert client.post("/rename", json={"old": "lime", "new": "green"}).ok
    assert Image.open(io.BytesIO(client.get("/samples/0/thumbnail").content)).size == (12, 12)
    assert client.post("/forget", json={"ids": [0]}).json() == {"samples": 2}
    assert client.get("/samples/0/thumbnail").status_code == 404
    assert client.get("/classes").json() == stored().classes() == {odd: 1, "green": 1}
    assert len(list(tmp_path.glob("w/records/pictures/*"))) == measure(client, "ocl_samples") == 2

    wait_for(lambda: replica.get("/classes").json() == {odd: 1, "green": 1})
    (served,) = replica.send_images("/predict", query := picture("green")).json()
    (expected,) = stored().explain(query, 5)
    assert (served["label"], served["novelty"]) == ("green", expected.novelty)
    assert served["neighbours"] == [vars(each) for each in expected.neighbours]
    assert replica.send_images("/learn", query, label="green").status_code == 403
    assert "/relabel" in client.get("/openapi.json").json()["paths"]
    assert "://" not in client.get("/docs").text + client.get("/").text


def test_a_photo_taught_from_a_file_is_shown_until_the_file_changes(in_a_thread, picture, tmp_path):
    (path := tmp_path / os.fsdecode(b"caf\xe9.png")).write_bytes(picture("red"))
    with Classifier.create(tmp_path / "w", "pixels", 4, "acm") as classifier:
        classifier.learn(path, 7)
    client = in_a_thread(classifier)
    (answer,) = client.send_images("/predict", picture("red")).json()
    assert (answer["label"], answer["neighbours"][0]["path"]) == (7, str(path))
    assert client.post("/relabel", json={"ids": [0], "label": 8}).ok
    assert client.get("/samples?label=8").json() == [{"id": 0, "label": 8, "path": str(path)}]
    assert client.get("/samples/0/thumbnail").ok
    path.write_bytes(picture("green"))
    assert client.get("/samples/0/thumbnail").status_code == 404


def test_a_change_is_refused_unless_things_are_as_it_expects(in_a_thread, classifier, picture):
    photos = [picture("red") for _ in range(3)]
    classifier.learn(photos, ["red", "red", "rose"])
    client = in_a_thread(classifier)

    def learn(photo, **fields):
        return client.post("/learn", files={"images": photo}, data={"label": "pink", **fields})

    for answer in [
        learn(photos[0], expected=""),
        learn(picture("red"), expected="red"),
        client.post("/relabel", json={"ids": [0, 2], "label": "pink", "expected": ["red"]}),
        client.post("/confirm", json={"ids": [2], "expected": ["red"]}),
        client.post("/forget", json={"ids": [1, 2], "expected": ["red", "red"]}),
        client.post("/forget", json={"label": "red", "expected_count": 1}),
        client.post("/rename", json={"old": "red", "new": "rose", "expected_counts": [2, 0]}),
    ]:
        assert answer.status_code == 412 and "nothing was changed" in answer.json()["detail"]
    assert client.get("/classes").json() == {"red": 2, "rose": 1}
    for _ in range(2):  # as when the first answer is lost
        assert learn(photos[0], expected="red").ok
        assert client.post("/forget", json={"ids": [2], "expected": ["rose"]}).ok
        assert client.post("/forget", json={"label": "red"}).ok
    assert client.get("/classes").json() == {"pink": 1}
    for body in ({}, {"ids": [0], "label": "pink"}, {"label": "none"}):
        assert client.post("/forget", json=body).status_code == 400


def test_samples_are_paged_and_answers_say_what_is_new(in_a_thread, picture, tmp_path):
    classifier = Classifier.create(tmp_path / "w", "pixels", 8)
    photos = [picture("red") for _ in range(5)]
    classifier.learn(photos, "red")
    client = in_a_thread(classifier)
    pages = (client.get(f"/samples?limit=2&before={before}").json() for before in (9, 3, 1, 0))
    assert [[each["id"] for each in page] for page in pages] == [[4, 3], [2, 1], [0], []]
    found = client.send_images("/predict", photos[1], picture("red"), picture("blue")).json()
    assert [each["is_new"] for each in found] == [False, False, True]
    assert [each["taught"] for each in found] == [{"id": 1, "label": "red", "path": ""}, None, None]


def test_clients_share_batches_and_saves(in_a_thread, classifier, picture, wait_for, monkeypatch):
    from ocl_jax.server import batching, limits

    classifier.learn([picture("red"), picture("green")], ["red", "green"])
    client, handed_in, hand_in = in_a_thread(classifier), [], batching.Batcher.__call__
    monkeypatch.setattr(limits, "PENDING", 13)
    monkeypatch.setattr(
        batching.Batcher, "__call__", lambda *call: handed_in.append(1) or hand_in(*call)
    )
    colours = ["red", "green"] * 3
    with ThreadPoolExecutor(13) as pool:
        with classifier._store.lock:  # holds the work up until all are waiting
            asked = [
                pool.submit(client.another().send_images, "/predict", picture(c)) for c in colours
            ]
            taught = [
                pool.submit(client.another().send_images, "/learn", picture(c), label=c)
                for c in colours
            ]
            wrong = pool.submit(client.another().post, "/forget", json={"ids": [99]})
            wait_for(lambda: len(handed_in) == 13)
            full = client.send_images("/predict", picture("red"))
            assert (full.status_code, full.headers["Retry-After"]) == (503, "1")
            assert client.get("/health").ok
        assert [each.result().json()[0]["label"] for each in asked] == colours
        assert sorted(each.result().json()[0]["id"] for each in taught) == [*range(2, 8)]
        assert wrong.result().status_code == 400
    assert measure(client, "ocl_batch_images_count") <= 4  # two threads predict
    assert measure(client, "ocl_commit_changes_count") <= 2


def test_a_failed_save_is_refused_and_undone(
    in_a_thread, classifier, picture, monkeypatch, tmp_path
):
    def full_disk(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    client = in_a_thread(classifier)
    client.send_images("/learn", picture("red"), label="red")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.Checkpoints, "commit", full_disk)
        refusal = client.send_images("/learn", picture("green"), label="green")
        assert client.post("/forget", json={"ids": [0]}).status_code == 507
    assert len(list(tmp_path.glob("w/records/pictures/*"))) == 1
    assert client.get("/samples/0/thumbnail").ok
    assert refusal.status_code == 507 and "No space" in refusal.json()["detail"]
    assert client.get("/classes").json() == {"red": 1}
    with Classifier.load(tmp_path / "w") as another_writer:
        another_writer.learn(picture("red"), "red")
        assert client.send_images("/learn", picture("blue"), label="blue").status_code == 409
    assert client.send_images("/learn", picture("blue"), label="blue").ok
    assert Classifier.load(tmp_path / "w").classes() == {"blue": 1, "red": 2}


def test_predictions_go_on_during_a_save_and_do_not_show_it(
    in_a_thread, classifier, picture, monkeypatch
):
    saving, may_finish, commit = (
        threading.Event(),
        threading.Event(),
        checkpoints.Checkpoints.commit,
    )

    def slow_commit(*arguments):
        saving.set()
        may_finish.wait()
        return commit(*arguments)

    client, green = in_a_thread(classifier), picture("green")
    client.send_images("/learn", picture("red"), label="red")
    monkeypatch.setattr(checkpoints.Checkpoints, "commit", slow_commit)
    with ThreadPoolExecutor(1) as pool:
        taught = pool.submit(client.another().send_images, "/learn", green, label="green")
        try:
            assert saving.wait(120)
            assert client.send_images("/predict", green).json()[0]["label"] == "red"
        finally:
            may_finish.set()
        assert taught.result().ok
    assert client.send_images("/predict", green).json()[0]["label"] == "green"


def test_bad_requests_change_nothing(in_a_thread, classifier, picture, tmp_path, monkeypatch):
    from ocl_jax.server import limits

    client, photo = in_a_thread(classifier), picture("red")
    (tmp_path / "photo.png").write_bytes(photo)
    Image.new("1", (8001, 8000)).save(huge := io.BytesIO(), "PNG")
    for status, answer in [
        (400, client.send_images("/learn", photo, b"text", label="red")),
        (400, client.send_images("/learn", photo, label=" ")),
        (400, client.send_images("/learn", photo, label=["red", "green"])),
        (422, client.send_images("/learn", photo)),
        (422, client.send_images("/learn", photo, label="x" * 201)),
        (422, client.send_images("/learn", photo, label="two\nlines")),
        (422, client.post("/learn", data={"images": str(tmp_path / "photo.png"), "label": "red"})),
        (413, client.send_images("/predict", *[photo] * 65)),
        (413, client.send_images("/predict", huge.getvalue())),
        (400, client.post("/relabel", json={"ids": [0], "label": "red"})),
        (400, client.post("/rename", json={"old": "red", "new": "rose"})),
        (422, client.post("/rename", json={"old": "red", "new": "\ud800"})),
        (422, client.post("/forget", json={"ids": [2**70]})),
        (422, client.post("/forget", data="{")),
        (404, client.get(f"/samples/{2**70}/thumbnail")),
    ]:
        assert answer.status_code == status and isinstance(answer.json()["detail"], str), (
            answer.text
        )
    connection = http.client.HTTPConnection("127.0.0.1", client.port, timeout=60)
    connection.request("POST", "/predict", headers={"Content-Length": limits.REQUEST_BYTES + 1})
    assert connection.getresponse().status == 413  # before any of the body was sent
    in_chunks = iter([b" " * limits.REQUEST_BYTES, b" "])  # which states no length
    answer = client.post("/forget", data=in_chunks)
    assert answer.status_code == 413 and "32 MiB" in answer.json()["detail"]
    assert client.get("/classes").json() == {}


def test_other_sites_and_strangers_are_refused(in_a_thread, classifier, picture):
    def status(client, **headers):
        return client.send_images("/predict", picture("red"), headers=headers).status_code

    local, guarded = in_a_thread(classifier), in_a_thread(classifier, TOKEN)
    assert status(local, Origin=local.url) == status(local, Host="localhost:9") == 200
    for host in ("other.example", "127.0.0.1.other.example", "localhost:1@other.example"):
        assert status(local, Host=host, Origin=f"http://{host}") == 403
    for origin in ("http://other.example", "null", "http://127.0.0.1:1"):
        assert status(local, Origin=origin) == 403
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    assert status(guarded) == status(guarded, Authorization="Bearer é") == 401
    assert status(guarded, **bearer) == status(guarded, Host="shop.example", **bearer) == 200
    assert status(guarded, Origin="http://other.example", **bearer) == 403
    paths = ("/", "/health", "/classes", "/metrics", "/samples/0/thumbnail")
    assert [guarded.get(path).status_code for path in paths] == [200, 200, 401, 401, 401]


@pytest.mark.parametrize(
    ("token", "flags", "remedy"),
    [
        ("", ["--no_token"], "--no_token"),
        ("short", [], "OCL_JAX_TOKEN"),
        (TOKEN, ["--no_token"], "one out"),
    ],
)
def test_another_address_needs_a_token(token, flags, remedy, tmp_path, capsys, monkeypatch):
    from ocl_jax.server import launch

    monkeypatch.setattr(launch.socket, "create_server", None)  # nothing may be bound
    monkeypatch.setenv("OCL_JAX_TOKEN", token)
    assert main(["serve", f"--workdir={tmp_path / 'w'}", "--host=0.0.0.0", *flags]) == 2
    assert remedy in capsys.readouterr().err and not (tmp_path / "w").exists()


@pytest.mark.slow
def test_by_default_only_the_printed_link_lets_anyone_in(classifier, tmp_path, monkeypatch):
    monkeypatch.delenv("OCL_JAX_TOKEN", raising=False)
    command = [sys.executable, "-m", "ocl_jax.cli.main", "serve", f"--workdir={tmp_path / 'w'}"]
    with subprocess.Popen([*command, "--port=0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            link = re.fullmatch(
                r"http://127.0.0.1:(\d+)/#token=(\w{32,})\n", server.stdout.readline()
            )
            client, bearer = Client(link[1]), {"Authorization": f"Bearer {link[2]}"}
            assert client.get("/classes").status_code == 401
            assert client.get("/classes", headers=bearer).json() == {}
        finally:
            server.terminate()
