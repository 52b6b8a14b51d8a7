"""Writes what this version stores to an archive, which every later version must open.

    python -m tests.formats.make_archive tests/formats/vN.tar.xz

Run it once for each new format version, and never replace an archive. The data is synthetic.
"""

import contextlib
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from ocl_jax import ACM, Classifier, Hybrid
from ocl_jax.cli.main import main
from tests.models.test_pretrained import write_case
from tests.remote.conftest import loopback_store

RUN = "run --data=photos.csv --backbone=grey_pixels --resolution=3 --cache_dir=cache --shift=2"
METHODS = {
    "acm": "--config.index.ivf_exact_until=64",
    "hybrid": "--config.embedder.kind=stretch",
    "slda": "",
    "logistic": "",
    "er": "--config.network.widths=4 --config.replay.batch_size=16",
}
ADAPTING = (
    "run --data=photos.csv --workdir=adapted --backbone=vit --resolution=12 --cache_dir=cache "
    "--adapt=doubling --config.adaptation.start=8 --config.adaptation.steps=3 --precision=float32"
)


def write_random_vit():
    """The weights are seeded, so the archive need not hold them."""
    Path("vit").mkdir()
    write_case("transformers_vit", Path("vit"))


def write_photos(rng):
    Path("photos").mkdir()
    lines = ["path,label,split"]
    for row, split in enumerate(["train"] * 128 + ["test"] * 12 + ["pretrain"] * 12):
        pixels = rng.integers(200, size=(3, 3), dtype=np.uint8)
        pixels[row % 3] += 55
        Image.fromarray(pixels).save(f"photos/{row}.png")
        lines.append(f"photos/{row}.png,{'abc'[row % 3]},{split}")
    Path("photos.csv").write_text("\n".join(lines))


def write_runs():
    commands = {}
    for method, flags in METHODS.items():
        commands[method] = f"{RUN} --method={method} --workdir={method} {flags}".split()
        assert main([*commands[method], "--limit=96"]) == 0
        with open(f"{method}.csv", "w") as file, contextlib.redirect_stdout(file):
            assert main(["export", f"--workdir={method}"]) == 0
    Path("commands.json").write_text(json.dumps(commands))


def write_adapted_run():
    write_random_vit()
    assert main([*ADAPTING.split(), "--limit=48"]) == 0
    with open("adapted.csv", "w") as file, contextlib.redirect_stdout(file):
        assert main(["export", "--workdir=adapted"]) == 0
    shutil.rmtree("vit")


def write_settled_classifiers():
    """One has the range of its deep greys, and one the means of its columns."""
    for n, label in enumerate("abc"):
        Path("deep", label).mkdir(parents=True)
        pixels = 7000 + 100 * n + np.arange(50, dtype=np.uint16).reshape(5, 10)
        Image.fromarray(pixels).save(f"deep/{label}/0.png")
    Path("table.csv").write_text("x,y,label\n0,1,a\n10,1,b\n20,2,c\n")
    learn = ["learn", "--method=acm", "--config.k=1", "--config.metric=euclidean"]
    assert main([*learn, "--data=deep", "--workdir=of_deep", "--backbone=grey_pixels"]) == 0
    assert main([*learn, "--data=table.csv", "--workdir=of_table"]) == 0


def write_memories(rng):
    features, labels = rng.normal(size=(100, 4)), rng.choice(["cat", "dog"], 100)
    queries, answers = rng.normal(size=(20, 4)), {}
    for kind in (ACM, Hybrid):
        memory = kind(dim=4)
        memory.learn(features, labels)
        memory.forget([3, 4])
        memory.save(f"{kind.__name__}-memory")
        answers[kind.__name__] = memory.predict(queries).astype(str)
    large = Hybrid(dim=4, metric="euclidean", capacity=190)  # has handed over to its discriminant
    large.learn(many := rng.normal(size=(200, 4)), (many[:, 0] > 0).astype(int))
    large.save("large-memory")
    answers["large"] = large.predict(queries)
    np.savez("memories.npz", features=features, labels=labels, queries=queries, **answers)


def write_classifier(place):
    with Classifier.create(place, "grey_pixels", 3, keep_pictures=True) as classifier:
        for row in range(12):
            classifier.learn(f"photos/{row}.png", "abc"[row % 3])
        classifier.relabel([0], "b")
        classifier.rename("c", "d")
        classifier.forget([1])
        classifier.save(compact=True)
        classifier.forget([2])


def write_objects():
    with loopback_store() as store:
        store.mkdir("archive")
        write_classifier("s3://archive/classifier")
        store.get("archive/classifier", "objects", recursive=True)


def is_stored_state(member):
    member.uname = member.gname = ""
    return None if Path(member.name).name.startswith("report") else member


if __name__ == "__main__":
    with (
        tarfile.open(sys.argv[1], "x:xz") as archive,
        tempfile.TemporaryDirectory() as scratch,
        tempfile.TemporaryDirectory() as cache,
        contextlib.chdir(scratch),
    ):
        os.environ["XDG_CACHE_HOME"] = cache
        rng = np.random.default_rng(0)
        write_photos(rng)
        write_runs()
        write_memories(rng)
        write_classifier("classifier")
        write_objects()
        write_adapted_run()
        write_settled_classifiers()
        assert main(["build", "manifest", "--manual_dir=photos.csv", "--data_dir=built"]) == 0
        archive.add(".", filter=is_stored_state)
