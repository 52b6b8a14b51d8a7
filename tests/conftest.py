import importlib.util
import os
from pathlib import Path

import pytest
from absl import logging
from hypothesis import settings

# Spinning OpenMP and OpenBLAS threads would starve the other test process.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# The oracles multiply in float32, where an accelerator would choose TF32 or bfloat16.
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
# Most programs here run once on tiny arrays, so optimising them would double the tests' time.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# Many tests, and the processes that they start, compile the same programs. They share a folder
# that lasts from one run to the next.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# Tests compare runs with each other, and start JAX before any run could ask for this.
if "xla_gpu_deterministic_ops" not in os.environ.get("XLA_FLAGS", ""):
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_deterministic_ops=true"

# By the name of a memory or a method, the optional package that it needs.
PACKAGE_OF = {
    **dict.fromkeys(("hnsw", "ivf", "faiss_gpu", "remind"), "faiss"),
    "arf": "river",
    "emt": "vowpalwabbit",
}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    """Skip a test whose package is missing. CI has every package, so there it fails instead.

    A test names its packages with the mark `needs`, or by having such a memory or method as a
    parameter.
    """
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    needed = {PACKAGE_OF.get(value) for value in parameters if isinstance(value, str)} - {None}
    needed |= {package for mark in item.iter_markers("needs") for package in mark.args}
    missing = sorted(package for package in needed if not importlib.util.find_spec(package))
    if missing and not os.environ.get("CI"):
        pytest.skip(f"needs {', '.join(missing)}")


@pytest.fixture(autouse=True)
def logs_reach_pytest(monkeypatch):
    """A command sends the log to its own stderr, which is closed once its test has ended."""
    monkeypatch.setattr(logging.get_absl_logger(), "handlers", [])
    monkeypatch.setattr(logging.get_absl_logger(), "propagate", True)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real photos: grocery/, flowers/, awkward/ and golden_features.npz."""
    folder = os.environ.get("OCL_TEST_DATA")
    if not folder:
        pytest.skip("OCL_TEST_DATA does not name the folder of real photos")
    return Path(folder).resolve()


@pytest.fixture(autouse=True, scope="session")
def private_feature_cache(tmp_path_factory):
    """Keep tests out of the user's feature cache, but let them share downloaded weights."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(cache / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
