"""An S3 server on loopback, with dummy credentials. Nothing here reaches any other address."""

import contextlib
import csv
import io
import logging
import os
import shutil
import uuid
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest
from moto.server import ThreadedMotoServer

from ocl_jax.cli.main import main


@contextlib.contextmanager
def loopback_store():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        settings = {
            "AWS_ENDPOINT_URL": "http://{}:{}".format(*moto.get_host_and_port()),
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        yield fsspec.filesystem("s3", use_listings_cache=False)
    moto.stop()


@pytest.fixture(scope="session")
def server():
    with loopback_store() as store:
        yield store


@pytest.fixture
def bucket(server, tmp_path, monkeypatch):
    """A new bucket. `machine` moves to another machine's disk, and `wipe` empties this one's."""
    server.mkdir(name := f"b{uuid.uuid4().hex}")
    monkeypatch.chdir(tmp_path)

    def machine(name):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))

    def wipe():
        shutil.rmtree(os.environ["XDG_CACHE_HOME"], ignore_errors=True)

    def contents(folder=""):
        return {key.partition("/")[2]: server.cat(key) for key in server.find(f"{name}/{folder}")}

    machine("first")
    yield SimpleNamespace(url=f"s3://{name}", machine=machine, wipe=wipe, contents=contents)
    assert not list(tmp_path.glob("*:")), "a URL was taken for a folder"


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command in this process. Its report is one line, since reports have their own tests."""

    def write_report(runs, folder, *options):
        (folder / "report.html").write_text('<meta name="generator" content="ocl-jax">')

    monkeypatch.setattr("ocl_jax.report.page.write_report", write_report)

    def call(line, status=0):
        capsys.readouterr()
        found = main(line.split())
        out, err = capsys.readouterr()
        assert found == status, err
        return SimpleNamespace(out=out, err=err, rows=list(csv.DictReader(io.StringIO(out))))

    return call


@pytest.fixture
def features():
    return np.random.default_rng(0).normal(size=(6000, 64)).astype(np.float32)
