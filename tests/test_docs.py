"""Every command and snippet of the manual runs, and so does every experiment's config.

Commands get tiny synthetic photos, and for a backbone pixels or, on a page that adapts it, a tiny
ViT. Those that need a published dataset are only parsed, and so is `serve`.
"""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ocl_jax.cli import arguments
from ocl_jax.cli.main import main, parse
from ocl_jax.config import general_config, leaves
from tests.models.test_pretrained import write_case

pytestmark = [pytest.mark.slow, pytest.mark.needs("faiss", "river", "vowpalwabbit", "tensorboardX")]

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
STEP = re.compile(
    r"^```python\n(.*?)^```|^(?: {4}|\$ |srun )?(ocl-jax (?:[^\n]*\\\n)*[^\n]*)", re.M | re.S
)
OUT_OF_REACH = re.compile(r"/data/|\$|grocery/|flowers/|mnist|\.mp4|://")
SMALL = ["--backbone=grey_pixels", "--resolution=6", "--config.network.widths=8"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")
    rng, rows = np.random.default_rng(0), ["path,label"]
    for name, count in (("photos", 100), ("more_photos", 5)):
        for number in range(count):
            label = ["cat", "dog", "fox", "owl", "yak"][number % 5]
            path = tmp_path / name / label / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = rng.integers(60, size=(8, 8), dtype=np.uint8)
            pixels[number % 5] += 150
            Image.fromarray(pixels).save(path)
            rows.append(f"{path},{label}")
    Image.fromarray(pixels).save("photo.jpg")
    Path("photos.csv").write_text("\n".join(rows))
    # Drawing has its own tests.
    monkeypatch.setattr("ocl_jax.report.page.write_report", lambda *arguments: "")
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_works_as_written(page, folder, capsys):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    small = SMALL
    if "ocl-jax adapt " in text:
        Path("vit").mkdir()
        write_case("transformers_vit", Path("vit"))
        small = ["--backbone=vit", "--resolution=12"]
    for snippet, command in STEP.findall(text):
        if snippet and not OUT_OF_REACH.search(snippet):
            named = re.match(r"# (\w+\.py)\n", snippet)
            (script := folder / (named[1] if named else "snippet.py")).write_text(snippet)
            runpy.run_path(str(script), run_name="__main__")
        elif command:
            line = shlex.split(command.replace("\\\n", " "), comments=True)[1:]
            arguments.config_from(parse(line))
            if line[0] != "serve" and not OUT_OF_REACH.search(command):
                trains = (
                    line[0] in ("run", "compare", "tune", "extract") and "--dry_run" not in line
                )
                line += small if trains else small[:2] * (line[0] in ("learn", "migrate"))
                assert main(line) == 0, capsys.readouterr().err


def test_every_general_config_key_is_documented():
    text = (ROOT / "docs/commands.md").read_text() + (ROOT / "docs/memory.md").read_text()
    for key, _ in leaves(general_config()):
        section, _, name = key.rpartition(".")
        if section not in ("dataset", "compare"):
            assert f"`{key}`" in text or f"`.{name}`" in text, key


@pytest.mark.parametrize(
    "name",
    [path.stem for path in ROOT.glob("experiments/*.py") if "import settings" in path.read_text()],
)
def test_the_experiment_runs_on_a_tiny_stream(name, folder, capsys):
    config = f"--config=experiments/{name}.py"
    assert runpy.run_path(f"experiments/{name}.py")["get_config"]("cloc").embedder.epochs == 2
    line = ["compare", f"{config}:cglm", "--data=photos", "--workdir=w", *SMALL]
    line += ["--config.embedder.kind=mlp", "--config.embedder.min_steps=3"]
    line += ["--sweep=backbone=pixels,grey_pixels"] * (name == "knn_or_head")
    assert main(line) == 0, capsys.readouterr().err
    assert list(folder.glob("w/acm*/summary.json"))
