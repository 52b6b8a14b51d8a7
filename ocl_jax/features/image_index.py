"""Which image each row of a run is, and which rows are broken and skipped."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import logging

from data_pipelines.base import atomic
from data_pipelines.base.errors import BrokenImageError, InputError
from data_pipelines.diagnostics import leaks
from data_pipelines.stream import Dataset, Images, Split
from ocl_jax.distributed import hosts
from ocl_jax.features import extraction
from ocl_jax.storage import files
from ocl_jax.storage.csv_files import write_csv
from ocl_jax.storage.layout import ERASED_HASH

_MOST_RECHECKED = 100_000  # a split; looking at 39M files would make every resume take hours
_COPY_HASH = 2  # in place of that of a picture which an earlier row has too
_NO_IMAGE = (0, ERASED_HASH, _COPY_HASH)


class ImageIndex:
    """Knows the stamp and the hash of each image that a run has needed so far, by split."""

    def __init__(self, dataset: Dataset, extractor: extraction.Extractor, max_broken: float):
        self.extractor = extractor
        self._dataset = dataset
        self._max_broken = max_broken
        self._identities = {split: np.empty(0, extraction.IDENTITY) for split in dataset.splits}
        self._grown = False

    def load(self, path: Path) -> None:
        """Take up the index that was saved to `path`."""
        stored = files.read_arrays(path)
        self._identities = {key: stored.get(key, none) for key, none in self._identities.items()}

    def refuse_changed_images(self, workdir: Path) -> None:
        """Refuse an image that is no longer what it was when the run in `workdir` saw it."""
        images = self.extractor.images
        for split, known in self._identities.items():
            for place in range(0, len(known), len(known) // _MOST_RECHECKED + 1):
                row, (stamp, content) = int(self._dataset.splits[split][place]), known[place]
                if content in (ERASED_HASH, _COPY_HASH):
                    continue
                if content:
                    same = extraction.stamp_of(images, row) == stamp
                    same = same or extraction.hash_of(images, row) == content
                else:
                    same = bool(extraction.why_broken(images, row))
                if not same:
                    raise InputError(
                        f"The data differs from that of the run in {workdir}: the image "
                        f"{images.names(np.array([row]))[0]} has changed. "
                        "Put it back, or use a new work directory."
                    )

    def save(self, path: Path) -> None:
        """On the first host, write the index to `path` if it holds anything new."""
        if hosts.is_writer() and (self._grown or not path.exists()):
            files.write_arrays(path, {str(key): rows for key, rows in self._identities.items()})

    def cover(self, wanted: dict[Split, int], listing: Path | None, once: bool = False) -> None:
        """Embed rows until each split has that many good ones, or ends. List the broken ones.

        With `once`, a train row is no good one if an earlier one has its picture and its label.
        """
        totals = {split: len(rows) for split, rows in self._dataset.splits.items()}
        allowed = self._max_broken * sum(min(wanted[split], totals[split]) for split in totals)
        for split in totals:
            while len(self.skipped()) <= allowed:
                known = self._identities[split]
                lacking = wanted[split] - int((~np.isin(known["hash"], (0, _COPY_HASH))).sum())
                rows = self._dataset.splits[split][len(known) : len(known) + max(lacking, 0)]
                if not len(rows):
                    break
                found = self.extractor.embed(rows, allowed - len(self.skipped()))
                self._identities[split] = np.concatenate([known, found])
                self._grown = True
                if once and split == "train":
                    self._mark_copies()
        if len(copies := np.flatnonzero(self._identities["train"]["hash"] == _COPY_HASH)):
            logging.warning(
                "Pictures left out of the stream, as they are copies of earlier ones: %d, such as "
                "%s. --keep=copies streams them.",
                len(copies),
                self.extractor.images.names(self._dataset.splits["train"][copies[:1]])[0],
            )
        skipped = self.skipped()
        if len(skipped):
            self._report_skipped(skipped, listing, too_many=len(skipped) > allowed)

    def _mark_copies(self) -> None:
        hashes = self._identities["train"]["hash"]
        labels = self._dataset.labels[self._dataset.splits["train"][: len(hashes)]]
        _, first, same = np.unique(hashes, return_index=True, return_inverse=True)
        is_later = (first[same] < np.arange(len(hashes))) & (labels[first[same]] == labels)
        hashes[is_later & ~np.isin(hashes, _NO_IMAGE)] = _COPY_HASH

    def leave_out_test_copies(self, taught: Sequence[Split]) -> None:
        """Mark the test images that are in a `taught` split too, by their bytes or their pixels."""
        tested, images = self._identities["test"]["hash"], self.extractor.images
        if self._grown:
            rows, hashes = self._hashes_in(taught)
            tested[np.isin(tested, hashes)] = _COPY_HASH
            # Equal pixels give equal features, so only those few need to be decoded again.
            ours, theirs = map(self.extractor.cache.checksums, (tested, hashes))
            shared = np.setdiff1d(np.intersect1d(ours, theirs), [-1])
            seen = {_pixel_hash(images, row) for row in rows[np.isin(theirs, shared)]} - {0}
            for place in np.flatnonzero(np.isin(ours, shared)):
                if _pixel_hash(images, self._dataset.splits["test"][place]) in seen:
                    tested[place] = _COPY_HASH
        copies = self._dataset.splits["test"][np.flatnonzero(tested == _COPY_HASH)]
        if len(copies):
            logging.warning("%s", leaks.describe_copies(len(copies), images.names(copies[:1])[0]))

    def with_two_labels(self) -> np.ndarray:
        """Return the hashes that different files give different labels. Refuse too many.

        A table that lists one file twice may be correcting it. That is named, but not returned.
        """
        rows, hashes = self._hashes_in(("pretrain", "train"))
        pairs = leaks.conflicts(hashes, self._dataset.labels[rows])
        if not len(pairs):
            return hashes[:0]
        shown = rows[pairs[0]]
        one, other = (
            f"{name} is {self._dataset.classes[self._dataset.labels[row]]!r}"
            for name, row in zip(self.extractor.images.names(shown), shown, strict=True)
        )
        found = f"Photos with two labels: {len(pairs):,}. {one}, and its copy {other}."
        if len(pairs) > max(1, self._max_broken * len(rows)):
            raise InputError(f"{found} Give each photo one, or accept them with --keep=conflicts.")
        logging.warning("%s", found)
        earlier, later = (self.extractor.images.names(rows[places]) for places in pairs.T)
        return hashes[pairs[np.not_equal(earlier, later), 0]]

    def _hashes_in(self, splits: Sequence[Split]) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of these `splits` whose images are known and whole, and their hashes."""
        known = [self._identities[split]["hash"] for split in splits]
        rows = [self._dataset.splits[s][: len(each)] for s, each in zip(splits, known, strict=True)]
        is_good = ~np.isin(hashes := np.concatenate(known), _NO_IMAGE)
        return np.concatenate(rows)[is_good], hashes[is_good]

    def good_rows(self, split: Split) -> np.ndarray:
        """Return the dataset's rows that `split` visits. In train, forgotten ones keep a place."""
        hashes = self._identities[split]["hash"]
        left_out = (0, _COPY_HASH) if split == "train" else _NO_IMAGE
        return self._dataset.splits[split][: len(hashes)][~np.isin(hashes, left_out)]

    def skipped(self) -> np.ndarray:
        """Return the dataset's rows whose images are missing or broken."""
        pairs = ((self._dataset.splits[split], known) for split, known in self._identities.items())
        return np.concatenate([rows[: len(known)][known["hash"] == 0] for rows, known in pairs])

    def features(self) -> extraction.CachedFeatures:
        """Return the features of the rows covered so far."""
        hashes = np.zeros(len(self._dataset.labels), np.uint64)
        for split, known in self._identities.items():
            hashes[self._dataset.splits[split][: len(known)]] = known["hash"]
        return extraction.CachedFeatures(self.extractor, hashes)

    def _report_skipped(self, skipped: np.ndarray, listing: Path | None, too_many: bool) -> None:
        images = self.extractor.images
        if listing and self._grown and hosts.is_writer():
            in_table = self._dataset.row_numbers
            numbers = [None] * len(skipped) if in_table is None else in_table[skipped].tolist()
            causes = (extraction.why_broken(images, int(row)) for row in skipped)
            with (
                atomic.replacing(listing) as partial,
                partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
            ):
                write_csv(file, [("path", "row", "cause")])
                write_csv(file, zip(images.names(skipped), numbers, causes, strict=True))
        where = f" They are listed in {listing}." if listing else ""
        if too_many:
            raise InputError(
                f"More than {self._max_broken:.0%} of the images are missing or broken. The "
                f"first: {extraction.why_broken(images, int(skipped[0]))}{where} "
                "Fix them, or raise --max_broken."
            )
        logging.warning("Skipped %d missing or broken images.%s", len(skipped), where)


def _pixel_hash(images: Images, row: int) -> int:
    try:
        picture = images.open(int(row))
    except BrokenImageError:
        return 0
    return hash((picture.size, picture.tobytes()))
