"""Where this user's caches are."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Return `ocl-jax` in XDG_CACHE_HOME, or else in ~/.cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "ocl-jax"
