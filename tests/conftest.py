import importlib.util
import os
import re
import tempfile
from pathlib import Path

import pytest
from absl import logging
from hypothesis import settings

# Spinning OpenMP threads would starve the other test process.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# The oracles multiply in float32, where an accelerator would choose TF32 or bfloat16.
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
# Most programs here run once on tiny arrays, so optimising them would double the tests' time.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# Many tests, and the processes that they start, compile the same programs. They share one folder.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    COMPILED = tempfile.TemporaryDirectory(prefix="ocl-compiled-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = COMPILED.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# Tests compare runs with each other, and start JAX before any run could ask for this.
if "xla_gpu_deterministic_ops" not in os.environ.get("XLA_FLAGS", ""):
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_deterministic_ops=true"

# By module, the words of an error that its absence causes: Python's own, or our advice.
OPTIONAL = {
    module: rf"(No module named '|import of |pip install |Install ){module}\b"
    for module in (
        "faiss",
        "river",
        "vowpalwabbit",
        "tensorboardX",
        "mlxtend",
        "av",
        "fastapi",
        "selenium",
    )
}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def skip_if_a_package_was_missing(report, place):
    """Turn a failure for want of FAISS or an extra into a skip. CI has them all, or must fail."""
    if report.failed and not os.environ.get("CI"):
        crash = getattr(report.longrepr, "reprcrash", None)
        text = crash.message if crash else str(report.longrepr)
        for module, words in OPTIONAL.items():
            if re.search(words, text) and not importlib.util.find_spec(module):
                report.outcome, report.longrepr = "skipped", (str(place), 0, f"needs {module}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return skip_if_a_package_was_missing((yield), item.path)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return skip_if_a_package_was_missing((yield), collector.path)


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
