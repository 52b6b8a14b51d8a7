"""Which reader a name, a file or a folder goes to.

Files and folders each have a table of readers, which are tried in order. A reader returns None if
the input is not of its kind, and raises `InputError` if it is of its kind but cannot be read.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

from data_pipelines.base.errors import InputError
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
from data_pipelines.readers.trees import Archives, Folder
from data_pipelines.rows import Labels, Rows

_STRAY_IMAGES = 5  # fewer, in one folder, only illustrate a dataset that is packed beside them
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

    def ends_with(self, *suffixes: str) -> bool:
        return self.path.name.lower().endswith(suffixes)

    def files_ending(self, *suffixes: str) -> list[Path]:
        return [self.path / name for name in self.files if name.lower().endswith(suffixes)]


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
    """Try the readers in order. What none of them takes is read as images or as a table."""
    is_folder = given.path.is_dir()
    for reader in _FOLDER_READERS if is_folder else _FILE_READERS:
        if rows := reader(given):
            return rows
    return _image_folders(given) if is_folder else _tables(given, [given.path])


def _prepared_dataset(given: _Input) -> Rows | None:
    if hugging_face.is_saved(given.path):
        return hugging_face.read_saved(given.path, given.options, given.labelled)
    if (given.path / prepared.INFO_FILE).exists():
        return prepared.read(given.path, given.options)
    return None


def _published_folder(given: _Input) -> Rows | None:
    return layouts.read(given.path, given.options)


def _feature_shards(given: _Input) -> Rows | None:
    shards = feature_files.shards_in(given.path)
    return feature_files.read(shards, given.options, given.labelled) if shards else None


def _manifests_at_the_top(given: _Input) -> Rows | None:
    tables = table_files.manifests_in(given.path, given.options) if given.labelled else []
    return _tables(given, tables) if tables else None


def _packed_files(given: _Input) -> Rows | None:
    """Read a folder of Parquet files, tensors or archives, unless it is a folder of images."""
    images = [name for name in given.files if is_image(name)]
    are_stray = len(images) < _STRAY_IMAGES and len({Path(name).parent for name in images}) < 2
    if images and not (given.labelled and are_stray):
        return None
    if shards := given.files_ending(".parquet"):
        return _tables(given, shards)
    if shards := given.files_ending(".safetensors"):
        return feature_files.read(shards, given.options, given.labelled)
    if archives := given.files_ending(".tar") or given.files_ending(".zip"):
        return _archives(given, archives)
    if compressed := given.files_ending(".tar.gz", ".tgz"):
        return _read(dataclasses.replace(given, path=compressed[0]))
    return None


def _manifests_of_splits(given: _Input) -> Rows | None:
    """Read a table for each split, unless the images also lie in sound class folders."""
    if not given.labelled:
        return None
    tables = table_files.split_manifests_in(given.path, given.files, given.options)
    if not tables:
        return None
    if not given.options.label_column and (rows := _sound_class_folders(given)):
        return rows
    return _tables(given, tables)


def _sound_class_folders(given: _Input) -> Rows | None:
    try:
        rows = _image_folders(given)
    except InputError:  # the folders are no classes, which is usual where tables hold the labels
        return None
    return None if rows.warnings else rows


def _image_folders(given: _Input) -> Rows:
    if given.labelled:
        return folders.read(Folder(given.path), given.files, given.options)
    return folders.read_unlabelled(Folder(given.path), given.files)


def _feature_file(given: _Input) -> Rows | None:
    if given.ends_with(".npz", ".safetensors"):
        return feature_files.read([given.path], given.options, given.labelled)
    if given.ends_with(".npy"):
        return acm_features.read_file(given.path, given.labelled)
    return None


def _single_image(given: _Input) -> Rows | None:
    if given.labelled or not is_image(given.path.name):
        return None
    return Rows(ImageFiles([given.path.name], given.path.parent), Labels.unknown(1), "image")


def _archive_file(given: _Input) -> Rows | None:
    if given.ends_with(".zip", ".tar"):
        return _archives(given, [given.path])
    if not given.ends_with(*_COMPRESSED):
        return None
    if rows := cifar.read_archive(given.path, given.options):
        return rows
    raise InputError(
        f"{given.path}: only .zip and plain .tar archives are read in place. Unpack it."
    )


def _published_file(given: _Input) -> Rows | None:
    path = given.path
    if given.ends_with(".hdf5", ".torchsave"):
        raise InputError(f"{path}: is one part of a dataset. Name the dataset's folder instead.")
    if tab_separated.is_order_file(path):
        return tab_separated.read_file(path, given.options)
    return None


def _stream_file(given: _Input) -> Rows | None:
    return stream_files.read(given.path, given.options, given.labelled)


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


_Reader = Callable[[_Input], Rows | None]
_FOLDER_READERS: tuple[_Reader, ...] = (
    _prepared_dataset,
    _published_folder,
    _feature_shards,
    _manifests_at_the_top,
    _packed_files,
    _manifests_of_splits,
)
_FILE_READERS: tuple[_Reader, ...] = (
    _feature_file,
    _single_image,
    _archive_file,
    _published_file,
    _stream_file,
)
