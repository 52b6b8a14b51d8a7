"""Pictures in class folders that are no samples: unlabelled ones, masks, and copies of a tree."""

import collections
import contextlib
import posixpath
import re
from collections.abc import Iterator

from data_pipelines.base.errors import InputError
from data_pipelines.options import DataOptions
from data_pipelines.rows import split_in_name
from data_pipelines.trees import Tree

UNLABELLED = re.compile(r"(?i)[\W_]*un[\W_]?(label+ed|annotated)([\W_].*|images|data)?")
PICTURES = re.compile(r"(?i)(jpe?g|png)?[\W_]?(images?|imgs?)")  # what exports call their folder
_MASK = r"masks?|gt|ground[-_ ]?truths?|segs?|segmentations?|annotations?|labels?"
_MASK_WORD = re.compile(rf"(?i)(?<![a-z])({_MASK})(?![a-z])")
_MASK_FOLDER = re.compile(rf"(?i)(?:(.+)[-_ ])?({_MASK})")

_Listing = dict[str, list[str]]  # the names of the pictures directly in each folder


def find(tree: Tree, paths: list[str], options: DataOptions) -> dict[str, list[str]]:
    """Return those of the `paths` in `tree` that are no samples, under the reason."""
    listing: _Listing = collections.defaultdict(list)
    for path in paths:
        folder, _, name = path.rpartition("/")
        listing[folder].append(name)
    kinds = (
        ("unlabelled", "have no label", _unlabelled(listing)),
        ("masks", "are masks", _masks(listing, options.class_level)),
        ("copies", "are copies of those a level above", _copies(tree, listing)),
    )
    return {
        f"{reason} (--keep={kind} takes them)": list(found)
        for kind, reason, found in kinds
        if not options.keeps(kind)
    }


def _unlabelled(listing: _Listing) -> Iterator[str]:
    for folder, names in listing.items():
        if any(map(UNLABELLED.fullmatch, folder.split("/"))):
            yield from (f"{folder}/{name}" for name in names)


def _masks(listing: _Listing, class_level: int) -> Iterator[str]:
    """A mask lies beside its picture, or its folder does. `face_mask` beside `face` is a class."""
    of_pictures = {
        posixpath.dirname(folder)
        for folder in listing
        if PICTURES.fullmatch(posixpath.basename(folder))
    }
    for folder, names in listing.items():
        above, own = posixpath.split(folder)
        is_of_masks = bool(re.search(r"(?i)(^|/)ground[-_ ]?truth/", folder))
        if match := _MASK_FOLDER.fullmatch(own):
            top = folder.partition("/")[0]
            is_in_a_class = folder.count("/") >= (class_level or 1 + bool(split_in_name(top)))
            has_pictures = above in listing or f"{above}/{match[1]}" in listing
            is_of_masks |= above in of_pictures or (is_in_a_class and has_pictures)
        found = names if is_of_masks else _masks_among(names, own)
        yield from (posixpath.join(folder, name) for name in found)


def _masks_among(names: list[str], folder: str) -> list[str]:
    """Find `1_mask_2.png` beside `1.png`, and `mask_1.png` beside `img_1.png`."""
    marked = [match for match in map(_MASK_WORD.search, names) if match]
    if not marked or _MASK_WORD.search(folder):  # where such names may only repeat the class's
        return []

    def key(stem: str) -> str:
        return re.sub(r"(?i)(?<![a-z])(image|img)(?![a-z])|[\W_]", "", stem)

    pictures = {key(name.rpartition(".")[0]) for name in set(names) - {m.string for m in marked}}
    return [
        name
        for name, before in ((match.string, match.string[: match.start()]) for match in marked)
        if {key(before), key(_MASK_WORD.sub("", name.rpartition(".")[0]))} & pictures
    ]


def _copies(tree: Tree, listing: _Listing) -> Iterator[str]:
    """An archive that is unpacked inside itself repeats each path, with one folder more."""
    for folder, names in listing.items():
        parts = folder.split("/")
        for level in range(len(parts)):
            original = "/".join(parts[:level] + parts[level + 1 :])
            if not original or original not in listing:
                continue
            twins = sorted(set(names) & set(listing[original]))
            probes = twins[:: len(twins) // 4 + 1]
            if twins and all(_are_equal(tree, f"{folder}/{n}", f"{original}/{n}") for n in probes):
                yield from (f"{folder}/{name}" for name in twins)
                break


def _are_equal(tree: Tree, one: str, other: str) -> bool:
    with contextlib.suppress(InputError):
        images = tree.images([one, other])
        return images.read(0) == images.read(1)
    return False
