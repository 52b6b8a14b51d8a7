"""Builds the grocery stream of docs/results.md from the public Grocery Store dataset.

    git clone https://github.com/marcusklasson/GroceryStoreDataset
    python -m experiments.grocery GroceryStoreDataset grocery

The photos were collected and labelled by Klasson, Zhang and Kjellström (WACV 2019; MIT licence).
The stream's order and splits are constructed. grocery_order.txt lists each photo by its place among
the sorted names, with a "t" if it is for test. The first 977 of the others are for pretrain.
"""

import sys
import zlib
from collections.abc import Sequence
from pathlib import Path

from absl import app
from PIL import Image

from ocl_jax.storage.csv_files import write_csv

_ORDER = Path(__file__).with_name("grocery_order.txt")
_NAMES_CHECKSUM = 0xB55B02F1
_PRETRAIN_ROWS = 977
_SHORT_SIDE, _QUALITY = 144, 72


def photos_in(clone: Path) -> dict[str, Path]:
    """Return the dataset's photos by their names in the stream, such as Kiwi/val_001.jpg."""
    return {
        f"{path.parent.name}/{part}_{path.name.rpartition('_')[2]}": path
        for part in ("train", "val", "test")
        for path in (clone / "dataset" / part).rglob("[!.]*.jpg")
    }


def manifest(names: Sequence[str]) -> list[tuple[str, str, str]]:
    """Return the path, label and split of each row of the stream, given the sorted `names`."""
    rows, learned = [], 0
    for word in _ORDER.read_text().split():
        name, is_test = names[int(word.removesuffix("t"))], word.endswith("t")
        split = "test" if is_test else "pretrain" if learned < _PRETRAIN_ROWS else "train"
        rows.append((f"images/{name}", name.partition("/")[0], split))
        learned += not is_test
    return rows


def write_reduced(source: Path, target: Path) -> None:
    with Image.open(source) as photo:
        width, height = (round(side * _SHORT_SIDE / min(photo.size)) for side in photo.size)
        reduced = photo.convert("RGB").resize((width, height), Image.Resampling.LANCZOS)
    target.parent.mkdir(parents=True, exist_ok=True)
    reduced.save(target, quality=_QUALITY)


def main(arguments: Sequence[str]) -> None:
    if len(arguments) != 3:
        raise app.UsageError("Give the clone's folder, and a new folder for the stream.", 2)
    clone, out = map(Path, arguments[1:])
    photos = photos_in(clone)
    names = sorted(photos)
    if zlib.crc32("\n".join(names).encode()) != _NAMES_CHECKSUM:
        sys.exit(f"{clone}/dataset holds {len(names):,} photos, and not the dataset's own 5,421.")
    for name, source in photos.items():
        write_reduced(source, out / "images" / name)
    with (out / "stream.csv").open("w", newline="") as file:
        write_csv(file, [("path", "label", "split"), *manifest(names)])
    print(f"Wrote {out / 'stream.csv'}")


if __name__ == "__main__":
    app.run(main)
