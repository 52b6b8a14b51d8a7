"""What a run asks of JAX. No test here has an accelerator, so JAX's answers are stood in for."""

import os

import jax
import pytest

from ocl_jax.distributed import accelerator
from ocl_jax.models.backbone import load_backbone
from tests.models.test_backbone import weights_of

OURS = "--xla_gpu_deterministic_ops=true"


@pytest.fixture
def gpu(monkeypatch):
    """Return the warnings given."""
    warnings = []
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(accelerator, "_flag_is_ours", False)
    monkeypatch.setattr(accelerator.logging, "warning", lambda text, *_: warnings.append(text))
    return warnings


@pytest.mark.parametrize(
    ("given", "deterministic", "expected"),
    [
        ("", True, OURS),
        ("", False, ""),
        ("--xla_dump_to=a", True, f"--xla_dump_to=a {OURS}"),
        ("--xla_gpu_deterministic_ops=false", True, None),
        ("--xla_gpu_exclude_nondeterministic_ops", True, None),
        (OURS, False, None),
        ("flags.txt", True, None),
    ],
)
def test_the_flag_is_added_unless_the_user_decided(
    gpu, monkeypatch, given, deterministic, expected
):
    monkeypatch.setenv("XLA_FLAGS", given)
    monkeypatch.setattr(accelerator, "backends_are_initialized", lambda: False)
    accelerator.set_determinism(deterministic)
    assert os.environ["XLA_FLAGS"] == (given if expected is None else expected) and not gpu


def test_too_late_is_a_warning(gpu, monkeypatch):
    jax.devices()
    monkeypatch.setenv("XLA_FLAGS", "")
    accelerator.set_determinism(True)
    assert "already started" in gpu[0] and not os.environ["XLA_FLAGS"]


def test_compilations_are_kept_on_disk(gpu, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", raising=False)
    names = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs")
    before = {name: getattr(jax.config, name) for name in names}
    try:
        jax.config.update(names[0], "mine")
        accelerator.cache_compilations()
        assert jax.config.jax_compilation_cache_dir == "mine"
        jax.config.update(names[0], None)
        accelerator.cache_compilations()
        jax.jit(lambda x: x * 1.2345)(1.0)
        assert list(tmp_path.glob("cache/ocl-jax/compiled/*"))
    finally:
        for name, value in before.items():
            jax.config.update(name, value)
        accelerator.compilation_cache.reset_cache()


@pytest.mark.parametrize(("backend", "expected"), [("gpu", "half"), ("cpu", "float32")])
def test_auto_precision(monkeypatch, tmp_path, backend, expected):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    weights = weights_of("transformers_resnet", tmp_path)
    assert load_backbone(weights, precision="auto").precision == expected
    assert load_backbone("pixels", precision="auto").precision == "float32"
