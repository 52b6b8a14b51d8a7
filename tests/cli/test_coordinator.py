"""Where host 0 listens. JAX is replaced, so no socket is opened."""

import argparse

import jax
import pytest

from ocl_jax.cli import launch


@pytest.mark.parametrize(
    ("coordinator", "is_bound_as_given"),
    [("node-0:1234", False), ("localhost:1234", True), ("127.0.0.1:1", True), ("[::1]:1", True)],
)
def test_a_name_is_left_to_jax_and_an_address_is_bound(coordinator, is_bound_as_given, monkeypatch):
    settings = {}
    monkeypatch.setattr(jax.distributed, "initialize", settings.update)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    launch._join(argparse.Namespace(hosts="2", coordinator=coordinator, host_id=0))
    assert settings["coordinator_address"] == coordinator
    assert settings["coordinator_bind_address"] == (coordinator if is_bound_as_given else None)
