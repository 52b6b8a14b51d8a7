"""What tests in several folders need."""

import json
from pathlib import Path

from ocl_jax.storage import upgrade


def snapshot_of(memory):
    """Return the latest snapshot of an ACM or a Hybrid, to look at what it stores."""
    with memory.store.reading() as snapshot:
        return snapshot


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
