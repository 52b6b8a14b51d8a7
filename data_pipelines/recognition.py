"""Which reader a name, a file or a folder goes to.

`_READERS` is tried in order, or only its entries for `--format`. An entry finds the files that it
would read. Its reader may still return None, on seeing that they are of another kind.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

from data_pipelines.base.errors import InputError
from data_pipelines.diagnostics import accounting
from data_pipelines.io import remote_data, urls
from data_pipelines.io.images import ImageFiles, is_image
from data_pipelines.options import DataOptions
from data_pipelines.published import acm_features, cifar, clear, layouts, tab_separated
from data_pipelines.readers import (
    built_in,
    feature_files,
    folders,
    hugging_face,
    manifests,
    prepared,
    stream_files,
    table_files,
    webdataset,
)
from data_pipelines.readers.in_memory import InMemory, Source
from data_pipelines.rows import Labels, Rows
from data_pipelines.stream import Images
from data_pipelines.trees import Archives, Folder, list_files

_COMPRESSED = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".7z", ".rar")


@dataclasses.dataclass(frozen=True)
class _Input:
    """A file or a folder, with how to read it and whether its labels are wanted."""

    path: Path
    options: DataOptions
    labelled: bool

    @functools.cached_property
    def files(self) -> list[str]:
        """The names of all files below a folder. Listing them is slow, so it is done once."""
        return Folder(self.path).files()

    @functools.cached_property
    def may_be_packed(self) -> bool:
        """Whether a folder's Parquet files, tensors or archives may be its data."""
        images = [name for name in self.files if is_image(name)]
        are_few = len(images) <= accounting.MOST_ILLUSTRATIONS
        are_stray = are_few and len({Path(name).parent for name in images}) < 2
        return self.options.format != "auto" or not images or (self.labelled and are_stray)

    @functools.cached_property
    def image_folders(self) -> Rows:
        """A folder's images, labelled by their folders if labels are wanted."""
        if self.labelled:
            return folders.read(Folder(self.path), self.files, self.options)
        return folders.read_unlabelled(Folder(self.path), self.files)

    def files_in_any_order(self) -> list[str]:
        """Return `files` if they have been listed. Else list them unsorted, which is quicker."""
        is_listed = "files" in vars(self)
        return self.files if is_listed else list(list_files(self.path, in_order=False))

    def folder(self) -> list[Path]:
        return [self.path] if self.path.is_dir() else []

    def file(self, *suffixes: str) -> list[Path]:
        fits = self.path.name.lower().endswith(suffixes or "")
        return [self.path] if fits and not self.path.is_dir() else []

    def packed(self, *suffixes: str) -> list[Path]:
        """Return the file itself if it has one of the `suffixes`, or a folder's that have."""
        names = self.files if self.may_be_packed else []
        found = [self.path / name for name in names if name.lower().endswith(suffixes)]
        return found or self.file(*suffixes)


def recognise(source: Source, options: DataOptions, labelled: bool) -> Rows:
    """Read what `--data` names as `source`; its labels too, if `labelled`."""
    if isinstance(source, InMemory):
        return feature_files.from_memory(source, options)
    if source in built_in.IMAGE_STREAMS:
        return dataclasses.replace(built_in.IMAGE_STREAMS[source](options), flags=("data_dir",))
    if source.partition(":")[0] == "synthetic":
        return built_in.synthetic(source)
    if source.startswith("tfds:"):
        return prepared.read(prepared.locate(source.removeprefix("tfds:"), options), options)
    if source.startswith("hf:"):
        return hugging_face.read_named(source, options, labelled)
    path = remote_data.fetch(source) if urls.is_url(source) else Path(source).expanduser()
    if source and path.exists():
        return _read(_Input(path, options, labelled))
    if source in cifar.NAMES:
        return cifar.read_named(source, options)
    names = ", ".join([*built_in.IMAGE_STREAMS, *cifar.NAMES])
    raise InputError(
        f"{source or '--data'}: no such file or folder. Give a manifest, a folder, a feature "
        f"file, tfds:NAME, hf:NAME, or one of: {names}, synthetic."
    )


def _read(given: _Input) -> Rows:
    for name, find, read in _READERS:
        paths = find(given) if given.options.format in ("auto", name) else []
        if paths and (rows := read(given, paths)):
            return _accounted_for(given, rows, paths, name)
    raise InputError(
        f"{given.path}: holds nothing of --format={given.options.format}. Drop the flag."
    )


def _accounted_for(given: _Input, rows: Rows, paths: list[Path], format: str) -> Rows:
    """Note the files of a folder that are neither among the `paths` nor pictures of the `rows`."""
    is_all_its_own = given.path in paths  # as a published layout defines what lies in it
    if given.file() or (is_all_its_own and isinstance(rows.inputs, Images)):
        return rows
    files = given.files_in_any_order()
    pictures = [name for name in files if is_image(name)]
    used = set()
    if isinstance(rows.inputs, ImageFiles):
        used = rows.inputs.among(given.path, pictures)
    read = used | {path.relative_to(given.path).as_posix() for path in paths}
    unused = sorted(name for name in (pictures if is_all_its_own else files) if name not in read)
    remedy = (
        f"Read class folders with --format=folders, name a subfolder as --data, or confirm with "
        f"--format={format}."
    )
    is_settled = given.options.format != "auto" or given.options.rules < 3
    return accounting.with_files(rows, given.path, unused, "" if is_settled else remedy, used)


def _saved_by_datasets(given: _Input, paths: list[Path]) -> Rows | None:
    if not hugging_face.is_saved(given.path):
        return None
    return hugging_face.read_saved(given.path, given.options, given.labelled)


def _prepared_by_tfds(given: _Input, paths: list[Path]) -> Rows | None:
    is_prepared = (given.path / prepared.INFO_FILE).exists()
    return prepared.read(given.path, given.options) if is_prepared else None


def _published_file(given: _Input, paths: list[Path]) -> Rows | None:
    path = given.path
    if given.file(".hdf5", ".torchsave"):
        raise InputError(f"{path}: is one part of a dataset. Name the dataset's folder instead.")
    is_order_file = tab_separated.is_order_file(path)
    return tab_separated.read_file(path, given.options) if is_order_file else None


def _arrays(given: _Input, paths: list[Path]) -> Rows:
    if given.file(".npy"):
        return acm_features.read_file(given.path, given.labelled)
    return feature_files.read(paths, given.options, given.labelled)


def _manifests_at_the_top(given: _Input) -> list[Path]:
    return table_files.manifests_in(given.path, given.options) if given.labelled else []


def _parquet_shards(given: _Input) -> list[Path]:
    """img2dataset writes a Parquet file of metadata beside each tar file of images."""
    shards = given.packed(".parquet")
    are_beside_tars = all(shard.with_suffix(".tar").exists() for shard in shards)
    is_open = given.options.format == "auto" and given.options.rules >= 3 and given.folder()
    return [] if are_beside_tars and is_open else shards


def _manifests_of_splits(given: _Input) -> list[Path]:
    """Find a table for each split, unless the images also lie in sound class folders."""
    options = given.options
    if not given.labelled:
        return []
    if not (tables := table_files.split_manifests_in(given.path, given.files, options)):
        return []
    try:
        has_classes = not (options.label_column or given.image_folders.warnings)
    except InputError:  # the folders are no classes, which is usual where tables hold the labels
        has_classes = False
    return [] if has_classes and options.format == "auto" else tables


def _tables(given: _Input, paths: list[Path]) -> Rows:
    options, labelled = given.options, given.labelled
    if rows := hugging_face.read_parquet(given.path, paths, options, labelled):
        return rows
    rows = manifests.read(table_files.read(given.path, paths, options, labelled), options, labelled)
    if given.path in paths:
        return rows
    which = paths[0].name if len(paths) == 1 else f"in {len(paths):,} files"
    return dataclasses.replace(rows, layout=f"{rows.layout} {which}")


def _archives(given: _Input, paths: list[Path]) -> Rows:
    if rows := webdataset.read(given.path, paths, given.options, given.labelled):
        return rows
    tree = Archives(given.path, paths)
    if not given.labelled:
        return folders.read_unlabelled(tree, tree.files())
    return clear.read_tree(tree, given.options) or folders.read(tree, tree.files(), given.options)


def _compressed_archive(given: _Input, paths: list[Path]) -> Rows:
    if rows := cifar.read_archive(paths[0], given.options):
        return rows
    raise InputError(f"{paths[0]}: only .zip and plain .tar archives are read in place. Unpack it.")


def _single_image(given: _Input, paths: list[Path]) -> Rows | None:
    if given.labelled or not is_image(given.path.name):
        return None
    return Rows(ImageFiles([given.path.name], given.path.parent), Labels.unknown(1), "image")


def _stream_file(given: _Input, paths: list[Path]) -> Rows | None:
    return stream_files.read(given.path, given.options, given.labelled)


_Find = Callable[[_Input], list[Path]]
_Read = Callable[[_Input, list[Path]], Rows | None]
_READERS: tuple[tuple[str, _Find, _Read], ...] = (
    ("hugging_face", _Input.folder, _saved_by_datasets),
    ("tfds", _Input.folder, _prepared_by_tfds),
    ("published", _Input.folder, lambda given, _: layouts.read(given.path, given.options)),
    ("arrays", lambda given: feature_files.shards_in(given.path), _arrays),
    ("arrays", lambda given: given.file(".npz", ".npy"), _arrays),
    ("table", _manifests_at_the_top, _tables),
    ("table", _parquet_shards, _tables),
    ("arrays", lambda given: given.packed(".safetensors"), _arrays),
    ("archive", lambda given: given.packed(".tar") or given.packed(".zip"), _archives),
    ("archive", lambda given: given.file(*_COMPRESSED), _compressed_archive),
    ("archive", lambda given: given.packed(".tar.gz", ".tgz")[:1], _compressed_archive),
    ("table", _manifests_of_splits, _tables),
    ("folders", _Input.folder, lambda given, _: given.image_folders),
    ("folders", _Input.file, _single_image),
    ("published", _Input.file, _published_file),
    ("arff", _Input.file, _stream_file),
    ("libsvm", _Input.file, _stream_file),
    ("table", _Input.file, _tables),
)
