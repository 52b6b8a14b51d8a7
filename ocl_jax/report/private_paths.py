"""Keeping the folders above a dataset out of a report, which people pass on."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from data_pipelines.io import urls
from ocl_jax.runs.results import Results

_PATH_KEYS = ("data", "workdir", "cache_dir", "data_dir", "image_root")
_NAMED_DATA = re.compile(r"\w+:(?!/)")  # such as hf:OWNER/NAME


class PrivatePaths:
    """Knows the paths in the configs of some `runs`, and shows only their ends."""

    def __init__(self, runs: Sequence[Results]) -> None:
        self._ends: dict[str, str] = {}
        by_key: dict[str, list[str]] = {"workdir": [str(run.workdir.path) for run in runs]}
        for run in runs:
            for key, path in _paths_in([run.config, run.resolved.arguments], ""):
                by_key.setdefault(key, []).append(path)
        for paths in by_key.values():
            self._ends |= path_ends(paths)

    def in_settings(self, value: Any) -> Any:
        """Return a config, or a part of one, with its paths cut to their ends."""
        if isinstance(value, dict):
            return {key: self.in_settings(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.in_settings(inner) for inner in value]
        return self._ends.get(value, value) if isinstance(value, str) else value

    def in_text(self, text: str) -> str:
        """Return a note or a message without the folders above those paths, or above any other."""
        above = {path.rstrip("/").removesuffix(end) for path, end in self._ends.items()}
        for folder in sorted(filter(os.path.isabs, above - {"/"}), key=len, reverse=True):
            text = text.replace(folder, "")
        return re.sub(r"(?<![\w./:])(/[^/\s]+)+/(?=[^/\s])", "", text)


def path_ends(paths: Sequence[str]) -> dict[str, str]:
    """Return each path's last part, or a file's last two, or as many as tell them all apart.

    >>> path_ends(["/home/ann/shop/photos.csv", "/home/ann/pets"])
    {'/home/ann/shop/photos.csv': 'shop/photos.csv', '/home/ann/pets': 'pets'}
    """
    parts = {
        path: PurePath(os.path.abspath(path) if ".." in path else path).parts for path in paths
    }
    for extra in range(max(map(len, parts.values()))):
        ends = {
            path: str(PurePath(*each[-1 - extra - bool(PurePath(path).suffix) :]))
            for path, each in parts.items()
        }
        if len(set(ends.values())) == len(set(parts.values())):
            return ends
    return {path: path for path in paths}


def of_sample(path: str) -> str:
    """Return a sample's path within its dataset, or only its name if a manifest gave more."""
    return os.path.basename(path) if os.path.isabs(path) or ".." in PurePath(path).parts else path


def _paths_in(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from _paths_in(inner, inner_key)
    elif isinstance(value, list):
        for inner in value:
            yield from _paths_in(inner, key)
    elif isinstance(value, str) and "/" in value:
        is_full = value.startswith(("/", "~", "../")) or urls.is_url(value)
        if is_full or (key in _PATH_KEYS and not _NAMED_DATA.match(value)):
            yield key, value
