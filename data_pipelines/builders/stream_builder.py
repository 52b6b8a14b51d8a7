"""A TFDS builder that keeps stream order, holds few images at a time, and can be resumed."""

import csv
import dataclasses
import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from pyarrow import parquet
from tqdm import tqdm

from data_pipelines.base import atomic
from data_pipelines.base.errors import InputError
from data_pipelines.base.lock import DirectoryLock
from data_pipelines.builders import MAX_BROKEN
from data_pipelines.builders.shards import Shard, plan_shards
from data_pipelines.load import load
from data_pipelines.options import DEFAULTS, DataOptions
from data_pipelines.readers import prepared
from data_pipelines.readers.prepared import INDEX_FILE, INFO_FILE
from data_pipelines.stream import Dataset, Images

SKIPPED_FILE = "skipped.csv"
_SOURCE_FILE = "source.json"


def load_source(name: str, manual_dir: str, options: DataOptions) -> Dataset:
    """Load the images to build from. `manual_dir` may be the folder above CLOC/ or CGLM/."""
    below = Path(manual_dir, name.upper())
    is_below = name in ("cloc", "cglm") and below.is_dir()
    if Path(manual_dir).expanduser().exists():  # so `data_dir` only says where to build
        options = dataclasses.replace(options, data_dir="")
    source = load(str(below) if is_below else manual_dir, options)
    if not isinstance(source.inputs, Images):
        raise InputError(
            f"{manual_dir}: holds features, and only images are built. Give it to --data as it is."
        )
    return source


class StreamBuilder(tfds.core.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Writes each split as ArrayRecord, with most images' bytes as they are."""

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "manual_dir is the dataset's folder, as it is distributed."

    def __init__(
        self, *, source: Dataset | None = None, max_broken: float = MAX_BROKEN, **kwargs: Any
    ) -> None:
        self._source = source
        self._max_broken = max_broken
        super().__init__(**{**kwargs, "file_format": "array_record"})

    def _info(self) -> tfds.core.DatasetInfo:
        # The features depend on the source. A prepared dataset restores them from its files.
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            supervised_keys=("image", "label"),
            disable_shuffling=True,
        )

    def check_unchanged(self) -> None:
        """TFDS reuses a prepared dataset whatever its source; refuse if that has changed."""
        folder = Path(self.data_dir)
        if self._source is None or not (folder / INFO_FILE).exists():
            return
        shards = list(itertools.chain(*plan_shards(self._source).values()))
        path = folder / _SOURCE_FILE
        built_from = json.loads(path.read_text()) if path.exists() else {}
        if built_from.get("rows") != _digest(shard.digest for shard in shards):
            cause = "other rows, labels or splits"
        elif built_from.get("files") != _digest(shard.stamp for shard in shards) and (
            name := _changed(shards, folder)
        ):
            cause = f"another image than {name} now is"
        else:
            return
        raise InputError(
            f"{folder}: was built from {cause}. Delete it, or choose another name or --data_dir."
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Shard]]:
        if self._source is None:
            self._source = load_source(self.name, os.fspath(dl_manager.manual_dir), DEFAULTS)
        return plan_shards(self._source)

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        """Replace TFDS's loop, which writes into a folder that it deletes when interrupted."""
        plan = self._shard_iterators_per_split(dl_manager)
        assert self._source is not None
        self.info._features = _features(self._source)  # noqa: SLF001  (no setter; TFDS is pinned)
        folder = Path(self.data_dir)
        stage = folder.parent / ".unfinished"
        with DirectoryLock(stage, "lock"):
            self._write_shards(shards := list(itertools.chain(*plan.values())), stage)
            splits = [self._publish(name, own, stage) for name, own in plan.items()]
            self.info.set_splits(tfds.core.SplitDict([s for s in splits if s.shard_lengths]))
            _write_skipped(folder / SKIPPED_FILE, plan)
            about = {
                "format": 1,
                "rows": _digest(shard.digest for shard in shards),
                "files": _digest(shard.stamp for shard in shards),
                "notes": self._source.notes,
            }
            (folder / _SOURCE_FILE).write_text(json.dumps(about, indent=2))

    def _post_download_and_prepare_hook(self) -> None:
        shutil.rmtree(Path(self.data_dir).parent / ".unfinished", ignore_errors=True)

    def _write_shards(self, shards: list[Shard], stage: Path) -> None:
        total, done, broken = sum(map(len, shards)), 0, 0
        with tqdm(total=total, desc=f"Building {self.name}", unit=" images", disable=None) as bar:
            for shard in shards:
                records = stage / shard.stamp
                skipped = records.with_suffix(".json")  # written last: it marks a whole shard
                if skipped.exists() and records.exists():
                    shard.skipped = dict(json.loads(skipped.read_text()))
                    bar.update(len(shard))
                else:
                    self._write_shard(shard, records, bar)
                    atomic.write_bytes(skipped, json.dumps(list(shard.skipped.items())).encode())
                done, broken = done + len(shard), broken + len(shard.skipped)
                if broken > self._max_broken * total:
                    listing = stage / SKIPPED_FILE
                    _write_skipped(listing, {"": shards})
                    raise InputError(
                        f"{broken:,} of the first {done:,} images are missing or broken, more "
                        f"than {self._max_broken:.0%} of all {total:,}; {listing} lists them. "
                        f"One is {next(iter(shard.skipped.values()))}. "
                        "Check --image_root, or raise --max_broken."
                    )

    def _write_shard(self, shard: Shard, path: Path, bar: tqdm) -> None:
        serialize = self.info.features.serialize_example
        examples = ((key, serialize(example)) for key, example in shard(bar.update))
        try:
            self._example_writer().write(path, examples)
        except RuntimeError as error:  # how ArrayRecord reports a full disk
            raise OSError(error) from error
        atomic.sync(path)

    def _publish(self, split: str, shards: list[Shard], stage: Path) -> tfds.core.SplitInfo:
        """Put a split's finished shards in the dataset's folder, with their index."""
        shards = [shard for shard in shards if len(shard.skipped) < len(shard)]
        template = self._get_filename_template(split_name=split)
        size = 0
        for number, shard in enumerate(shards):
            target = template.sharded_filepath(shard_index=number, num_shards=len(shards))
            size += (stage / shard.stamp).stat().st_size
            try:
                os.link(stage / shard.stamp, target)  # the stage stays whole until the very end
            except OSError:
                os.replace(stage / shard.stamp, target)
        if shards:
            path = Path(self.data_dir, INDEX_FILE.format(split=split))
            with parquet.ParquetWriter(path, shards[0].index().schema) as index:
                for shard in shards:
                    index.write_table(shard.index())
        lengths = [len(shard) - len(shard.skipped) for shard in shards]
        return tfds.core.SplitInfo(split, lengths, size, filename_template=template)


def _features(source: Dataset) -> tfds.features.FeaturesDict:
    last = source.classes[-1]
    features = {
        "image": tfds.features.Image(),
        "label": tfds.features.ClassLabel(names=source.classes)
        if isinstance(last, str)
        else tfds.features.ClassLabel(num_classes=last + 1),
        "position": np.int64,
        "path": tfds.features.Text(),
    }
    if source.timestamps is not None:
        # TFDS would round a plain float64 to float32, which is two minutes in today's dates.
        features["timestamp"] = tfds.features.Tensor(shape=(), dtype=np.float64, encoding="bytes")
    return tfds.features.FeaturesDict(features)


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("".join(parts).encode()).hexdigest()


def _changed(shards: list[Shard], folder: Path) -> str:
    """Name the first image of `shards` that the dataset in `folder` does not hold as it is now."""
    built = prepared.read(folder, DEFAULTS)
    assert isinstance(built.inputs, Images)
    examples = (example for shard in shards for _, example in shard())
    for row, example in itertools.zip_longest(range(len(built.labels.indices)), examples):
        if example is None:
            return built.inputs.names(np.array([row]))[0]
        if row is None or example["image"].getvalue() != built.inputs.read(row):
            return example["path"]
    return ""


def _write_skipped(path: Path, plan: dict[str, list[Shard]]) -> None:
    with open(path, "w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(["split", "position", "problem"])
        for shards in plan.values():
            for shard in shards:
                for position, problem in shard.skipped.items():
                    # The opening word keeps a path such as =a.jpg from being read as a formula.
                    writer.writerow([shard.split, position, f"skipped {problem}"])
