"""The path of each sample, by id, in two append-only files."""

import copy
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ocl_jax.storage import layout
from ocl_jax.storage.columns import CheckedColumn
from ocl_jax.storage.plain import State

_FILE = re.compile(r"(names|name_ends)(-\d+)?\.bin")
_CHUNK = 2**20


class SamplePaths:
    """The samples' paths, by id. A sample without one, such as a row of features, has "".

    Erasing paths writes the next generation of the files, so the last checkpoint stays whole.
    """

    def __init__(
        self, directory: Path | None, committed: State | None = None, generation: int = 0
    ) -> None:
        self.generation = committed["generation"] if committed else generation
        text, ends = _files(directory, self.generation) if directory else (None, None)
        self.text = CheckedColumn("u1", text, committed and committed["text"])
        self.ends = CheckedColumn("<i8", ends, committed and committed["ends"])

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, sample: int) -> str:
        if not 0 <= sample < len(self):
            return ""
        text = self.text.rows[self._start(sample) : self._start(sample + 1)].tobytes()
        return text.decode(errors="surrogateescape")

    def put(self, first_id: int, paths: Sequence[str]) -> None:
        """Give consecutive samples their paths. Earlier ones that have none yet get none."""
        if not any(paths):
            return
        encoded = [path.encode(errors="surrogateescape") for path in paths]
        lengths = np.pad([len(name) for name in encoded], (first_id - len(self), 0))
        self.append(np.frombuffer(b"".join(encoded), np.uint8), lengths)

    def append(self, text: np.ndarray, lengths: np.ndarray) -> None:
        """Add paths that are given as joined UTF-8 `text`, and the byte length of each."""
        ends = len(self.text) + lengths.cumsum()
        self.text.append(text)
        self.ends.append(ends)

    def rewind(self, samples: int) -> None:
        """Drop the paths of all but the first `samples`."""
        self.ends.rewind(min(samples, len(self)))
        self.text.rewind(self._start(len(self)))

    def commit(self) -> State:
        """Make the paths durable, and return what a checkpoint must hold to open them again."""
        return {
            "text": self.text.commit(),
            "ends": self.ends.commit(),
            "generation": self.generation,
        }

    def to_plain(self) -> State:
        """Return a copy of the paths that depends on no file."""
        lengths = np.diff(self.ends.rows, prepend=0)
        return {"text": self.text.rows.copy(), "lengths": lengths, "generation": self.generation}

    @classmethod
    def from_plain(cls, plain: State) -> "SamplePaths":
        """Undo `to_plain`. The result lives in RAM."""
        paths = cls(None, generation=plain["generation"])
        paths.append(plain["text"], plain["lengths"])
        return paths

    @classmethod
    def unverified(cls, directory: Path, committed: State) -> list[str]:
        """Return the paths in files that may be damaged. One wrong byte spoils at most two."""
        files = _files(directory, committed["generation"])
        text, ends = (path.read_bytes() if path.exists() else b"" for path in files)
        count = min(committed["ends"]["length"], len(ends) // 8)
        edges = [0, *np.frombuffer(ends, "<i8", count).tolist()]
        spans = (text[start:stop] for start, stop in itertools.pairwise(edges))
        return [span.decode(errors="surrogateescape") for span in spans]

    def extended(self, committed: State) -> "SamplePaths":
        """Return these paths with those that another writer has added to this generation."""
        longer = copy.copy(self)
        longer.text = self.text.extended(committed["text"]["length"])
        longer.ends = self.ends.extended(committed["ends"]["length"])
        for column, key in ((longer.text, "text"), (longer.ends, "ends")):
            assert column.path
            column.verify(column.path, committed[key])
        return longer

    def copy_to(self, target: "SamplePaths", without: np.ndarray | None = None) -> "SamplePaths":
        """Bring an earlier copy, or an empty one, up to date, but for the ids in `without`."""
        for start in range(len(target), len(self), _CHUNK):
            ids = np.arange(start, min(start + _CHUNK, len(self)))
            lengths = np.diff(self.ends.rows[ids], prepend=self._start(start))
            kept = ~np.isin(ids, [] if without is None else without)
            text = self.text.rows[self._start(start) : self._start(ids[-1] + 1)]
            target.append(text[np.repeat(kept, lengths)], lengths * kept)
        return target

    def without(self, ids: np.ndarray, directory: Path | None) -> "SamplePaths":
        """Return these paths with those of `ids` erased, as the next generation in `directory`."""
        return self.copy_to(SamplePaths(directory, generation=self.generation + 1), without=ids)

    def move(self, directory: Path) -> None:
        """Follow a directory that was renamed."""
        self.text.path, self.ends.path = _files(directory, self.generation)

    def remove_other_generations(self, directory: Path) -> None:
        """Delete the files that may hold erased paths."""
        own = _files(directory, self.generation)
        for path in own[0].parent.glob("name*.bin"):
            if _FILE.fullmatch(path.name) and path not in own:
                path.unlink()

    def _start(self, sample: int) -> int:
        return int(self.ends.rows[sample - 1]) if sample else 0


def _files(directory: Path, generation: int) -> tuple[Path, Path]:
    suffix = f"-{generation}.bin" if generation else ".bin"
    records = directory / layout.RECORDS
    return records / f"names{suffix}", records / f"name_ends{suffix}"
