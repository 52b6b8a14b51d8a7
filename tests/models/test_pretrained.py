import json
import os
import pickle
import shutil
import zipfile

import huggingface_hub.constants
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from data_pipelines.base.errors import InputError
from ocl_jax.models import weight_files
from ocl_jax.models.backbone import load_backbone
from ocl_jax.models.preprocessing import Preprocessing
from ocl_jax.models.pretrained import copy_weights, load_pretrained
from ocl_jax.models.torch_file import read_torch_file
from tests.models.make_references import FOLDER, images, write_weights
from tests.models.quick import jit


def write_case(name, folder, **config):
    case = json.loads((FOLDER / f"{name}.json").read_text())
    write_weights(folder, case["shapes"])
    (folder / "config.json").write_text(json.dumps(case["config"] | config))
    return case


def features_of(folder, resolution):
    network = load_pretrained(str(folder))
    return jit(network.module.apply)(network.variables, images(resolution))


def edit_weights(folder, edit):
    save_file(edit(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def split_into_shards(folder):
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {name: f"part{number % 2}.safetensors" for number, name in enumerate(tensors)}
    for shard in set(places.values()):
        save_file({k: v for k, v in tensors.items() if places[k] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.json")))
def test_features_equal_pytorchs(name, tmp_path):
    case = write_case(name, tmp_path)
    found = features_of(tmp_path, case["resolution"])
    np.testing.assert_allclose(found, case["features"], rtol=1e-4, atol=1e-4)


def test_xcit_loads_under_its_authors_names(tmp_path):
    def original(tensors):
        for prefix in ("cls_attn_blocks.0.attn", "cls_attn_blocks.1.attn"):
            for kind in ("weight", "bias"):
                parts = [tensors.pop(f"{prefix}.{letter}.{kind}") for letter in "qkv"]
                tensors[f"{prefix}.qkv.{kind}"] = np.concatenate(parts)
        return {name.replace("pos_embed", "pos_embeder"): x for name, x in tensors.items()}

    write_case("timm_xcit", tmp_path)
    expected = load_pretrained(str(tmp_path)).variables
    edit_weights(tmp_path, original)
    np.testing.assert_equal(load_pretrained(str(tmp_path)).variables, expected)


def test_preprocessing_comes_from_the_configs(tmp_path):
    half = (0.5, 0.5, 0.5)
    timm = {"input_size": [3, 160, 160], "crop_pct": 0.95, "interpolation": "bilinear"}
    write_case("transformers_resnet", tmp_path, pretrained_cfg=timm | {"mean": half, "std": half})
    expected = Preprocessing(160, 168, "bilinear", "centre", half, half)
    assert load_pretrained(str(tmp_path)).preprocessing == expected

    (tmp_path / "config.json").unlink()
    processor = {"size": {"shortest_edge": 168}, "crop_size": {"height": 160, "width": 160}}
    processor |= {"do_center_crop": True, "resample": 2, "image_mean": half, "image_std": half}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    assert load_pretrained(str(tmp_path)).preprocessing == expected


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, lambda x: (x / 255 - 0.5) / 0.25),
        ({"do_normalize": False}, lambda x: x / 255),
        ({"rescale_factor": 1 / 127.5}, lambda x: (x / 127.5 - 0.5) / 0.25),
        ({"do_rescale": False, "do_normalize": False}, lambda x: x),
    ],
)
def test_a_processor_as_transformers_5_saves_it(keys, expected, tmp_path):
    write_case("transformers_siglip", tmp_path)
    processor = {"size": 384, "image_mean": [0.5] * 3, "image_std": [0.25] * 3, **keys}
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": processor}))
    copy_weights(tmp_path, tmp_path / "copy")
    found, pixels = load_pretrained(tmp_path / "copy").preprocessing, np.array([0, 100, 255])
    assert found.resolution == 384
    np.testing.assert_allclose(found.normalise(pixels), expected(pixels), rtol=1e-5)

    assert load_pretrained(tmp_path, "before_3").preprocessing.resolution == 224
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    assert load_pretrained(tmp_path, "before_3").preprocessing.std == (0.25,) * 3


def test_a_gated_models_error_is_whole(monkeypatch):
    def refuse(*arguments, **options):
        raise OSError("401 Client Error.\n\nCannot access gated repo.\nPlease log in.")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(InputError, match=r"gated repo\. Please log in"):
        load_pretrained("some/gated-model")


@pytest.mark.parametrize(
    ("name", "size", "default", "own"),
    [
        ("transformers_vit", 12, "centre", "whole"),
        ("transformers_siglip", {"height": 12, "width": 12}, "whole", "whole"),
        ("transformers_clip", {"shortest_edge": 12}, "centre", "centre"),
    ],
)
def test_auto_takes_the_models_own_crop(name, size, default, own, tmp_path):
    write_case(name, tmp_path)
    processor = {"size": size, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    assert load_backbone(str(tmp_path)).preprocessing.crop == own
    backbone = load_backbone(str(tmp_path), crop=default)
    if name == "transformers_vit":  # the name of caches that exist
        assert backbone.fingerprint[:20] == "9ce86a72e833c7105ea4"


def test_shards_in_bfloat16_equal_one_file(tmp_path):
    write_case("transformers_resnet", tmp_path)
    edit_weights(tmp_path, lambda t: {k: v.astype(ml_dtypes.bfloat16) for k, v in t.items()})
    expected = load_pretrained(str(tmp_path)).variables
    split_into_shards(tmp_path)
    np.testing.assert_equal(load_pretrained(str(tmp_path)).variables, expected)
    (tmp_path / "part1.safetensors").unlink()
    with pytest.raises(InputError, match=r"part1\.safetensors: cannot be read"):
        load_pretrained(str(tmp_path))


@pytest.mark.parametrize("places", [None, [], {"a": 1}, {"a": "../other.safetensors"}, {"a": ""}])
def test_an_index_names_only_files_beside_it(places, tmp_path):
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    with pytest.raises(InputError, match="a file in the same folder"):
        load_pretrained(str(tmp_path))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t | {"layer1.0.se.fc1.weight": np.ones(2)}, "not implemented.*se.fc1"),
        (lambda t: {k: v for k, v in t.items() if k != "bn1.bias"}, "lacks 'bn1.bias'"),
        (lambda t: t | {"conv1.weight": t["conv1.weight"][:, :1].copy()}, "conv1.weight.*shape"),
        (lambda t: t | {"bn1.bias": t["bn1.bias"] * np.nan}, "bn1.bias.*not finite"),
        (lambda t: {"embedding": np.ones(2)}, "no known network"),
    ],
)
def test_wrong_tensors_are_named(edit, message, tmp_path):
    write_case("timm_resnet", tmp_path)
    edit_weights(tmp_path, edit)
    with pytest.raises(InputError, match=message):
        load_pretrained(str(tmp_path))


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("timm_resnet", {"architecture": "resnetblur18"}),
        ("transformers_resnet", {"downsample_in_bottleneck": True}),
        ("transformers_vit", {"hidden_act": "quick_gelu"}),
        ("transformers_clip_vision_gelu", {"hidden_act": "relu"}),
        ("transformers_siglip", {"model_type": "siglip2"}),
        ("timm_dinov2_registers", {"architecture": "vit_base_patch16_rope_224"}),
    ],
)
def test_variants_that_only_the_config_reveals_are_refused(name, config, tmp_path):
    write_case(name, tmp_path, **config)
    with pytest.raises(InputError, match=f"{str(*config.values())} is not implemented"):
        load_pretrained(str(tmp_path))


@pytest.mark.parametrize("name", ["w.safetensors", "w.pth", "w.bin"])
@pytest.mark.parametrize(
    "content", [b"", b"<html>", (FOLDER / "legacy.pth").read_bytes()[:-9]], ids=len
)
def test_damaged_files(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: cannot be read"):
        load_pretrained(str(tmp_path / name))


def test_unknown_names(tmp_path):
    with pytest.raises(InputError, match=r"Unknown backbone 'resnet5'.*resnet50"):
        load_pretrained("resnet5")
    with pytest.raises(InputError, match="holds 0 weights files"):
        load_pretrained(str(tmp_path))


@pytest.mark.parametrize("name", ["zip.pth", "legacy.pth"])
def test_both_pytorch_formats(name):
    tensors = read_torch_file(FOLDER / name)
    numbers = np.arange(12.0).reshape(3, 4)
    found = {name: tensor.astype(float) for name, tensor in tensors.items()}
    np.testing.assert_equal(found, {"whole": numbers, "view": numbers.T[1:], "half": numbers})


def test_a_pickle_runs_nothing(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with zipfile.ZipFile(tmp_path / "w.pth", "w") as archive:
        archive.writestr("w/data.pkl", pickle.dumps({"weight": MakesAFolder()}))
    with pytest.raises(InputError, match="no state dict"):
        load_pretrained(str(tmp_path / "w.pth"))
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", lambda _: tmp_path)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return tmp_path


@pytest.mark.parametrize("name", ["resnet50_v2", "xcit_dino"])
def test_unreachable_weights(name, hub_cache):
    with pytest.raises(InputError, match=r"cannot be downloaded.*local copy"):
        load_pretrained(name)


def snapshot_of(repository, hub_cache):
    folder = hub_cache / f"models--{repository.replace('/', '--')}"
    for part in ("refs", "snapshots/0"):
        (folder / part).mkdir(parents=True)
    (folder / "refs/main").write_text("0")
    return folder / "snapshots/0"


def test_downloaded_weights_need_no_network(hub_cache, monkeypatch):
    write_case("transformers_resnet", snapshot_of("timm/resnet50.tv2_in1k", hub_cache))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    assert load_pretrained("resnet50_v2").preprocessing == Preprocessing(224, 232, "bilinear")


def test_an_interrupted_download_of_shards_is_completed(hub_cache, monkeypatch):
    snapshot = snapshot_of("some/model", hub_cache)
    write_case("transformers_resnet", snapshot)
    split_into_shards(snapshot)
    hub = shutil.copytree(snapshot, hub_cache / "hub")
    (snapshot / "part1.safetensors").unlink()

    def download(_, allow_patterns):
        for pattern in allow_patterns:
            for path in hub.glob(pattern):
                shutil.copy(path, snapshot)
        return snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    index = weight_files.fetch("some/model")
    np.testing.assert_equal(weight_files.read(index).tensors, weight_files.read(hub).tensors)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    assert weight_files.fetch("some/model") == index


@pytest.mark.parametrize(
    ("name", "repository", "case"),
    [
        ("resnet50_v2", "timm/resnet50.tv2_in1k", "transformers_resnet"),
        ("siglip_base", "google/siglip-base-patch16-224", "transformers_siglip"),
    ],
)
def test_a_copy_has_the_same_fingerprint(name, repository, case, hub_cache, caplog):
    snapshot, copy = snapshot_of(repository, hub_cache), hub_cache / "copy"
    overruled = {"input_size": [3, 176, 176], "interpolation": "box", "mean": [0], "std": [1]}
    write_case(case, snapshot, pretrained_cfg=overruled)
    expected = load_backbone(name, crop="auto").fingerprint
    copy_weights(name, str(copy))
    shutil.rmtree(snapshot)
    assert load_backbone(str(copy), crop="auto").fingerprint == expected
    assert not any("text_model" in name for name in load_file(copy / "model.safetensors"))
    assert not caplog.records


def test_only_one_kind_of_weights_is_downloaded(hub_cache, monkeypatch):
    snapshot, hub = snapshot_of("some/model", hub_cache), hub_cache / "hub"
    hub.mkdir()
    for name in ("config.json", "model.safetensors", "pytorch_model.bin", "README.md"):
        (hub / name).write_text("{}")

    def download(_, allow_patterns):
        for path in hub.iterdir():
            if any(map(path.match, allow_patterns)):
                shutil.copy(path, snapshot)
        return snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert weight_files.fetch("some/model") == snapshot / "model.safetensors"
    assert {path.name for path in snapshot.iterdir()} == {"config.json", "model.safetensors"}


def test_only_a_whole_download_is_kept(hub_cache, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    source = hub_cache / "server" / "w.pth"
    source.parent.mkdir()
    whole = (FOLDER / "zip.pth").read_bytes()
    source.write_bytes(whole[:-50])
    with pytest.raises(InputError, match="cannot be downloaded"):
        weight_files.fetch_url(source.as_uri())
    source.write_bytes(whole)
    weight_files.fetch_url(source.as_uri())
    source.unlink()
    assert weight_files.fetch_url(source.as_uri()).read_bytes() == whole


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.json")))
def test_every_network_can_be_run_in_two_parts(name, tmp_path):
    write_case(name, tmp_path)
    network = load_pretrained(str(tmp_path))
    module, variables = network.module, network.variables
    images = np.random.default_rng(0).normal(size=(2, 32, 32, 3)).astype(np.float32)
    whole = module.apply(variables, images, train=False)
    entering_last = module.apply(variables, images, stop=module.blocks - 1)
    if module.blocks > 1:
        rest = module.apply(variables, entering_last, start=module.blocks - 1)
        np.testing.assert_allclose(rest, whole, atol=1e-5)
    assert whole.shape == (2, module.width)
