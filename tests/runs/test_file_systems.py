"""File systems that refuse what a run needs: the message names the cause, and nothing is lost."""

import errno
import fcntl
import os
from pathlib import Path

import pytest


def refuse(code, *paths):
    raise OSError(code, os.strerror(code), *paths[:1], None, *paths[1:])


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP])
def test_a_mount_without_locks_is_named(cli, table, monkeypatch, code):
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: refuse(code, "writer.lock"))
    message = cli(f"run {table.flags} --workdir=w", status=2).err
    assert "cannot lock files" in message and "-o flock" in message and "space" not in message


def test_a_mount_that_cannot_rename_folders_is_named(cli, table, monkeypatch):
    run = f"run {table.flags} --method=ncm"
    cli(f"{run} --workdir=w --limit=100")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda old, new: refuse(errno.EMFILE, str(old), str(new)))
        message = cli(f"{run} --workdir=w", status=2).err
    assert "could not be renamed" in message and "gs://" in message and "space" not in message
    assert "Resuming at sample 100" in cli(f"{run} --workdir=w").err
    cli(f"{run} --workdir=unbroken")
    assert cli("export --workdir=w").out == cli("export --workdir=unbroken").out
