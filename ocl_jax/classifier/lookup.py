"""From the text that a user types to a classifier's labels and samples."""

import os
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from data_pipelines.base.errors import InputError
from data_pipelines.base.limits import CONTROL_CHARACTERS, LABEL_CHARACTERS
from data_pipelines.diagnostics import checks
from data_pipelines.io.images import ImageFiles
from data_pipelines.rows import spelling_of
from ocl_jax.features import extraction
from ocl_jax.learners.knn.snapshot import Snapshot
from ocl_jax.learners.knn.vocabulary import Label, Vocabulary


def parse_label(vocabulary: Vocabulary, text: str, must_exist: bool) -> Label:
    """Return the known label that `text` is, or else a new one, tidied as a table's labels are."""
    tidied = text if text in vocabulary.codes else text.strip()
    if not tidied and text not in vocabulary.codes:
        raise InputError("The label is empty. Give the class a name.")
    (label,) = like_known_labels(vocabulary, [tidied])
    if must_exist and label not in vocabulary.codes:
        raise InputError(f"The memory has no class {text!r}. Check its spelling and case.")
    return label


def check_new_labels(vocabulary: Vocabulary, labels: ArrayLike) -> None:
    """Refuse any of the `labels` that is new, and could not be shown on one line."""
    for label in np.asarray(labels, object).ravel():
        if not isinstance(label, str) or label in vocabulary.codes:
            continue
        if len(label) > LABEL_CHARACTERS:
            raise InputError(
                f"The label {label[:40]!r}... has {len(label):,} characters, past the limit of "
                f"{LABEL_CHARACTERS}. Shorten it."
            )
        if re.search(f"[{CONTROL_CHARACTERS}]", label):
            raise InputError(
                f"The label {label!r} holds a line break or another control character. Remove it."
            )


def like_known_labels(vocabulary: Vocabulary, given: Sequence[Label]) -> list[Label]:
    """Return the `given` labels in the type of the known ones, so that 7 and "7" are one class."""
    if not vocabulary.names or isinstance(vocabulary.names[0], str):
        return respelled(vocabulary, list(map(str, given) if vocabulary.names else given)).tolist()
    for name in map(spelling_of, given):
        if not name.isdecimal() or str(int(name)) != name:
            raise InputError(f"This memory's labels are whole numbers, and {name!r} is not one.")
    return [int(spelling_of(name)) for name in given]


def respelled(vocabulary: Vocabulary, labels: ArrayLike) -> Any:
    """Return one label or many, each as the known one that has its `spelling_of`, if any has.

    A known label stays itself, so stored classes never merge. A new one gets composed accents.
    """
    known: dict[str, str] = {}

    def meant(label: Any) -> Any:
        if not isinstance(label, str) or label in vocabulary.codes:
            return label
        if not known:
            known.update((spelling_of(n), n) for n in vocabulary.names[::-1] if isinstance(n, str))
        return known.setdefault(spelling_of(label), unicodedata.normalize("NFC", label))

    return np.frompyfunc(meant, 1, 1)(np.asarray(labels, object))


def refuse_lookalikes(vocabulary: Vocabulary, labels: Sequence[Label], source: str) -> None:
    """Refuse any of the `labels`, from `source`, that is new and may mean a known class."""
    new = set(labels) - {*vocabulary.codes, *vocabulary.successors}
    for names in checks.lookalike_classes([*vocabulary.names, *sorted(new)]):
        if new.intersection(names):
            raise InputError(f"{source} and the memory: {checks.describe_lookalikes(names)}")


def classes_never_learned(snapshot: Snapshot) -> list[Label]:
    """Return the labels that no sample has now, and that none came with."""
    was_learned = snapshot.class_sizes() > 0
    was_learned[np.delete(snapshot.log.records["label"], snapshot.log.erased)] = True
    return [snapshot.vocabulary.names[code] for code in np.flatnonzero(~was_learned)]


def ids_of_paths(snapshot: Snapshot, paths: Sequence[str]) -> np.ndarray:
    """Return the living samples that have these `paths` or the files' content, and their copies."""
    log = snapshot.log
    by_path: dict[str, list[int]] = {os.path.normpath(path): [] for path in paths}
    for sample in range(len(snapshot.paths)):
        path = os.path.normpath(snapshot.paths[sample])
        if path in by_path:
            by_path[path].append(sample)
    for path, samples in by_path.items():
        if content_hash := extraction.hash_of(ImageFiles([path]), 0):
            samples += np.flatnonzero(log.hashes == content_hash).tolist()
        _refuse_unless_one_photo(snapshot, path, np.unique(samples).astype(np.int64))
    ids = np.concatenate(list(by_path.values()))
    return np.flatnonzero(np.isin(log.hashes, log.hashes[ids]) & log.alive)


def _refuse_unless_one_photo(snapshot: Snapshot, path: str, ids: np.ndarray) -> None:
    if not len(ids):
        raise InputError(
            f"The memory has no sample {path!r}. Give the path as `ocl-jax list` shows it, "
            "or that of the file itself."
        )
    living = ids[snapshot.log.alive[ids]]
    if len(np.unique(snapshot.log.hashes[living])) > 1:
        pairs = zip(living.tolist(), snapshot.labels_of(living).tolist(), strict=True)
        matches = (f"id {i} ({label!r}, {snapshot.paths[i]!r})" for i, label in pairs)
        raise InputError(
            f"The path {path!r} fits different photos: {', '.join(matches)}. Nothing was "
            "changed. Choose with --ids, or give the file's full path."
        )
