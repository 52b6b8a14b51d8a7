"""Recognising an input that was seen before, by a 64-bit hash."""

import hashlib

import numpy as np

_MERGE_RATIO = 8


def hash_bytes(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little")


def earlier_equals(values: np.ndarray) -> np.ndarray:
    """Count, for each of the `values`, its equals earlier in the array."""
    order = np.argsort(values, kind="stable")
    counts = np.empty(len(values), np.int64)
    counts[order] = np.arange(len(values)) - values[order].searchsorted(values[order])
    return counts


def hash_rows(features: np.ndarray) -> np.ndarray:
    rows = np.ascontiguousarray(features + np.float32(0), "<f4")  # -0 becomes 0
    digests = b"".join([hashlib.blake2b(row, digest_size=8).digest() for row in rows])
    return np.frombuffer(digests, "<u8")


class HashTable:
    """Hash to newest id, as a few sorted runs: 12 bytes an entry and no Python object."""

    def __init__(self) -> None:
        self._runs: list[tuple[np.ndarray, np.ndarray]] = []  # oldest first

    def add(self, hashes: np.ndarray, ids: np.ndarray) -> None:
        """Add ids that ascend, above all earlier ones."""
        order = np.argsort(hashes, kind="stable")
        hashes, ids = hashes[order], ids[order].astype(np.uint32)
        while self._runs and len(self._runs[-1][0]) <= _MERGE_RATIO * len(hashes):
            old_hashes, old_ids = self._runs.pop()
            places = np.searchsorted(old_hashes, hashes, side="right")
            hashes, ids = np.insert(old_hashes, places, hashes), np.insert(old_ids, places, ids)
        if len(hashes):
            self._runs.append((hashes, ids))

    def keep(self, alive: np.ndarray) -> None:
        masks = [alive[ids] for _, ids in self._runs]
        pairs = zip(self._runs, masks, strict=True)
        self._runs = [(hashes[mask], ids[mask]) for (hashes, ids), mask in pairs if mask.any()]

    def count(self, wanted: np.ndarray) -> np.ndarray:
        counts = np.zeros(len(wanted), np.int64)
        for hashes, _ in self._runs:
            stops = hashes.searchsorted(wanted, side="right")
            matches = hashes[stops - 1] == wanted
            counts[matches] += stops[matches] - hashes.searchsorted(wanted[matches])
        return counts

    def newest(self, wanted: np.ndarray, visible: np.ndarray | int = 2**32) -> np.ndarray:
        """Return the newest id below `visible[i]` that has the hash `wanted[i]`, or -1."""
        found, visible = np.full(len(wanted), -1), np.broadcast_to(visible, len(wanted))
        for hashes, ids in self._runs:
            stops = hashes.searchsorted(wanted, side="right")
            rows = np.flatnonzero(hashes[stops - 1] == wanted)
            if not len(rows):
                continue
            # The ids of one hash ascend, so bisect them for the first that is not visible.
            first = low = hashes.searchsorted(wanted[rows])
            high = stops[rows]
            while (is_open := low < high).any():
                middle = (low + high - 1) // 2
                is_visible = ids[middle] < visible[rows]
                low = np.where(is_open & is_visible, middle + 1, low)
                high = np.where(is_open & ~is_visible, middle, high)
            found[rows[low > first]] = ids[low[low > first] - 1]
        return found
