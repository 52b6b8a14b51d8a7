"""Everything a user can say about how data is read, split and ordered."""

import dataclasses
from typing import Any

from data_pipelines.base.errors import InputError, require, require_choice
from data_pipelines.base.rules import RULES, Rendering
from data_pipelines.io import urls

_BY_CLASS = ("class_incremental", "blurred", "tasks", "si_blurry")
_SHARES = ("return_share", "disjoint_share", "blurry_share")
FORMATS = (
    "arff",
    "libsvm",
    "hugging_face",
    "tfds",
    "published",
    "arrays",
    "table",
    "archive",
    "folders",
)
KEPT = ("copies", "answers", "conflicts", "masks", "unlabelled", "spellings")


def _option(default: Any, help: str, choices: tuple[str, ...] = ()) -> Any:
    return dataclasses.field(default=default, metadata={"help": help, "choices": choices})


@dataclasses.dataclass(frozen=True)
class DataOptions:
    """Each field is a command-line flag and a key of the config's `dataset` section."""

    format: str = _option(
        "auto",
        f"Reader of a file or folder: auto, {', '.join(FORMATS)}.",
        ("auto", *FORMATS),
    )
    keep: str = _option("", f"What to take as it is, with commas: {', '.join(KEPT)}.")
    data_dir: str = _option("", "Folder of the datasets that --data gives by name.")
    image_root: str = _option("", "Folder that image paths start from, if not the usual one.")
    split: str = _option(
        "auto",
        "auto: the data's own split, else the paper's for images and none for features. "
        "paper: a seeded 10% for test, the first 20% of the rest for pretrain. none: stream all. "
        "marked: test on the rows marked as test or validation, and stream all others.",
        ("auto", "paper", "none", "marked"),
    )
    validation_rows: str = _option(
        "held_out",
        "Validation rows beside a test split are held_out for tune, or join the pretrain split.",
        ("held_out", "pretrain"),
    )
    split_seed: int = _option(0, "Seed of the split, and of the shuffle of undated class folders.")
    order: str = _option(
        "time",
        "Order of the stream: time, iid, class_incremental, blurred, tasks or si_blurry.",
        ("time", "iid", *_BY_CLASS),
    )
    order_seed: int = _option(0, "Seed of the orders other than time.")
    class_order: str = _option("", "Classes that come first, with commas; the rest are seeded.")
    blur: float = _option(0.5, "For --order=blurred: how far samples stray, in classes.")
    return_share: float = _option(0.2, "For --order=blurred: the share of a class that returns.")
    first_step: int = _option(
        0, "Classes in the first step of --order=tasks or class_incremental; 0 shares them equally."
    )
    disjoint_share: float = _option(
        0.5, "For --order=si_blurry: the share of classes that stay in one task."
    )
    blurry_share: float = _option(
        0.1, "For --order=si_blurry: the share of the other classes' samples that are dealt anew."
    )
    class_level: int = _option(
        0, "Level of folders that names the classes: 1 is directly inside --data."
    )
    task_level: int = _option(
        0, "Level of folders that names the tasks; by default the one above the classes."
    )
    ties: str = _option(
        "name", "Order of photos in folders that share a capture time.", ("name", "shuffled")
    )
    label_kind: str = _option(
        "auto", "classes: take labels that look like measurements as classes.", ("auto", "classes")
    )
    path_column: str = _option("", "Column of image paths; 'none' reads a table as features.")
    label_column: str = _option("", "Column of labels.")
    time_column: str = _option("", "Column of times; 'none' keeps the order of the rows.")
    split_column: str = _option("", "Column that says pretrain, train or test; or 'none'.")
    group_column: str = _option("", "Column of bursts or sites to keep in one split; or 'none'.")
    task_column: str = _option("", "Column of tasks or domains; or 'none'.")
    feature_columns: str = _option("", "Columns of a table that are its features, with commas.")
    ignore_columns: str = _option("", "Columns of a table to leave out, with commas.")
    date_order: str = _option(
        "", "How to read dates such as 01/02/2024: dmy, mdy or ymd.", ("", "dmy", "mdy", "ymd")
    )
    time_zone: str = _option("", "Zone of times that name none, such as Europe/Oslo; else UTC.")
    decimal: str = _option(
        "", "Decimal mark of numbers such as 1,234: point or comma.", ("", "point", "comma")
    )
    encoding: str = _option("", "Encoding of a table that is not Unicode or Windows-1252.")
    apostrophes: str = _option(
        "drop",
        "In a CSV cell such as '-20C, the apostrophe is for spreadsheets: drop it, or keep it.",
        ("drop", "keep"),
    )
    levels: str = _option(
        "auto",
        "Values of deep greyscale that become black and white, such as 0,4095. auto: from a "
        "sample of the pictures. each: stretch each narrow picture by itself.",
    )
    rules: int = _option(RULES, "Edition of the rules of reading. A run keeps its own.")

    def keeps(self, kind: str) -> bool:
        """Say whether this `kind`, one of `KEPT`, is taken as it is."""
        return self.rules < 3 or kind in self.keep.replace(",", " ").split()

    @property
    def reads_split(self) -> bool:
        """Whether the split that the data gives is used."""
        return self.split in ("auto", "marked")

    @property
    def is_for_teaching(self) -> bool:
        """Whether no stream is scored, so that one class, or one sample a class, is no mistake."""
        return self.split in ("none", "marked")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            flag = f"--{field.name}"
            value = getattr(self, field.name)
            if choices := field.metadata["choices"]:
                require_choice(flag, value, choices)
            if isinstance(field.default, int | float):
                require(0 <= value < float("inf"), flag, value, "0 or more")
            if field.name in _SHARES:
                require(value <= 1, flag, value, "a share, from 0 to 1")
        for kind in self.keep.replace(",", " ").split():
            require_choice("--keep", kind, KEPT)
        require_choice("--rules", self.rules, (2, RULES))
        Rendering(self.levels)  # which checks them
        urls.refuse(self.data_dir, "--data_dir")
        urls.refuse(self.image_root, "--image_root")
        if self.first_step and self.order not in ("tasks", "class_incremental"):
            raise InputError(
                f"--first_step has no effect on --order={self.order}. "
                "Add --order=tasks or --order=class_incremental."
            )
        if self.class_order and self.order not in _BY_CLASS:
            raise InputError(
                f"--class_order has no effect on --order={self.order}. "
                f"Give it with one of the orders {', '.join(_BY_CLASS)}."
            )


DEFAULTS = DataOptions()

# Each of these flags applies to some layouts only. A reader says which it takes.
TIME_FLAGS = ("time_column", "date_order", "time_zone", "decimal")
COLUMN_FLAGS = ("label_column", "split_column", "group_column", "task_column", *TIME_FLAGS)
TABLE_FLAGS = ("path_column", "ignore_columns", "encoding", *COLUMN_FLAGS)
LEVEL_FLAGS = ("class_level", "task_level")
LAYOUT_FLAGS = ("data_dir", "image_root", "feature_columns", *TABLE_FLAGS, *LEVEL_FLAGS)
