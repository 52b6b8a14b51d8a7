"""What tests in several folders need."""

import json
import pickle
from pathlib import Path

from ocl_jax.storage import checkpoint_files, upgrade


def snapshot_of(memory):
    """Return the latest snapshot of an ACM or a Hybrid, to look at what it stores."""
    with memory.store.reading() as snapshot:
        return snapshot


def stored_in(*folders):
    """Return every byte below the folders, with the arrays that Orbax has compressed."""
    paths = [path for folder in folders for path in Path(folder).resolve().rglob("*")]
    found = [path.read_bytes() for path in paths if path.is_file()]
    for path in paths:
        if path.name == "checksums.json" and ".ocl-partial" not in str(path):
            found.append(pickle.dumps(checkpoint_files.read_unverified(path.parent), protocol=5))
    return b"".join(found)


def flip(path, offset=None, bits=0x40):
    """Damage one byte of a file, by default the middle one."""
    data = bytearray(Path(path).read_bytes())
    data[len(data) // 2 if offset is None else offset] ^= bits
    Path(path).write_bytes(data)


def store_as_version_1(workdir):
    """Rewrite config.json as release 0.1.0 wrote it, for a case that its archive cannot hold."""
    path = Path(workdir, "config.json")
    setup = json.loads(path.read_text())
    phrases = {key: phrase for phrase, key in upgrade._DIGEST_KEYS.items()}
    kept = ("data_kind", "shift", "blind_windows", "embedder", "backbone")
    setup["data"] = {phrases[key]: digest for key, digest in setup["data"].items()}
    setup["resolved"] = {key: setup["resolved"][key] for key in kept}
    del setup["config"]["metric"]
    setup["config"].setdefault("replay", {})  # that release stored every method's section
    path.write_text(json.dumps(setup | {"format_version": 1}))
