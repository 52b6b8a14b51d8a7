"""Which reader a name, a file or a folder goes to."""

import dataclasses
from pathlib import Path

from data_pipelines import feature_files, remote_data, urls
from data_pipelines.errors import InputError
from data_pipelines.images import ImageFiles, is_image
from data_pipelines.in_memory import InMemory
from data_pipelines.options import DataOptions
from data_pipelines.published import acm_features, cifar, clear, layouts, tab_separated
from data_pipelines.readers import (
    built_in,
    folders,
    hugging_face,
    manifests,
    prepared,
    stream_files,
    table_files,
    webdataset,
)
from data_pipelines.rows import Labels, Rows
from data_pipelines.trees import Archives, Folder

_STRAY_IMAGES = 5  # fewer, in one folder, only illustrate a dataset that is packed beside them


def recognise(source: str, options: DataOptions, labelled: bool) -> Rows:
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
        return (_read_folder if path.is_dir() else _read_file)(path, options, labelled)
    if source in cifar.NAMES:
        return cifar.read_named(source, options)
    names = ", ".join([*built_in.IMAGE_STREAMS, *cifar.NAMES])
    raise InputError(
        f"{source or '--data'}: no such file or folder. Give a manifest, a folder, a feature "
        f"file, tfds:NAME, hf:NAME, or one of: {names}, synthetic."
    )


def _read_folder(folder: Path, options: DataOptions, labelled: bool) -> Rows:
    if hugging_face.is_saved(folder):
        return hugging_face.read_saved(folder, options, labelled)
    if (folder / prepared.INFO_FILE).exists():
        return prepared.read(folder, options)
    if rows := layouts.read(folder, options):
        return rows
    if shards := feature_files.shards_in(folder):
        return feature_files.read(shards, options, labelled)
    if labelled and (tables := table_files.manifests_in(folder, options)):
        return _read_tables(folder, tables, options, labelled)
    files = Folder(folder).files()
    images = [name for name in files if is_image(name)]
    are_stray = len(images) < _STRAY_IMAGES and len({Path(name).parent for name in images}) < 2
    if (not images or (labelled and are_stray)) and (
        rows := _read_packed(folder, [folder / name for name in files], options, labelled)
    ):
        return rows
    if not labelled:
        return folders.read_unlabelled(Folder(folder), files)
    # Class folders outrank the tables of each split, unless they fail or a flag says otherwise.
    tables = table_files.split_manifests_in(folder, files, options)
    if not tables:
        return folders.read(Folder(folder), files, options)
    if not options.label_column:
        try:
            if not (rows := folders.read(Folder(folder), files, options)).doubts:
                return rows
        except InputError:
            pass
    return _read_tables(folder, tables, options, labelled)


def _read_packed(
    folder: Path, files: list[Path], options: DataOptions, labelled: bool
) -> Rows | None:
    def ending(*suffixes: str) -> list[Path]:
        return [path for path in files if path.name.lower().endswith(suffixes)]

    if shards := ending(".parquet"):
        return _read_tables(folder, shards, options, labelled)
    if shards := ending(".safetensors"):
        return feature_files.read(shards, options, labelled)
    if archives := ending(".tar") or ending(".zip"):
        return _read_archives(folder, archives, options, labelled)
    if compressed := ending(".tar.gz", ".tgz"):
        return _read_file(compressed[0], options, labelled)
    return None


def _read_file(path: Path, options: DataOptions, labelled: bool) -> Rows:
    suffix = path.suffix.lower()
    if suffix in (".npz", ".safetensors"):
        return feature_files.read([path], options, labelled)
    if suffix == ".npy":
        return acm_features.read_file(path, labelled)
    if is_image(path.name) and not labelled:
        return Rows(ImageFiles([path.name], path.parent), Labels.unknown(1), "image")
    if suffix in (".zip", ".tar"):
        return _read_archives(path, [path], options, labelled)
    if path.name.lower().endswith((".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".7z", ".rar")):
        if rows := cifar.read_archive(path, options):
            return rows
        raise InputError(f"{path}: only .zip and plain .tar archives are read in place. Unpack it.")
    if suffix in (".hdf5", ".torchsave"):
        raise InputError(f"{path}: is one part of a dataset. Name the dataset's folder instead.")
    if tab_separated.is_order_file(path):
        return tab_separated.read_file(path, options)
    return stream_files.read(path, options, labelled) or _read_tables(
        path, [path], options, labelled
    )


def _read_tables(source: Path, paths: list[Path], options: DataOptions, labelled: bool) -> Rows:
    if rows := hugging_face.read_parquet(source, paths, options, labelled):
        return rows
    rows = manifests.read(table_files.read(source, paths, options, labelled), options, labelled)
    if source in paths:
        return rows
    which = paths[0].name if len(paths) == 1 else f"in {len(paths):,} files"
    return dataclasses.replace(rows, layout=f"{rows.layout} {which}")


def _read_archives(source: Path, paths: list[Path], options: DataOptions, labelled: bool) -> Rows:
    if rows := webdataset.read(source, paths, options, labelled):
        return rows
    tree = Archives(source, paths)
    if not labelled:
        return folders.read_unlabelled(tree, tree.files())
    return clear.read_tree(tree, options) or folders.read(tree, tree.files(), options)
