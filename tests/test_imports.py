"""Imports run one way, and heavy libraries stay where they belong."""

import ast
import collections
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# A layer may import those before it.
LAYERS = """
    data_pipelines distributed storage models memory learners evaluation features config
    functional replay sklearn river workdir runs report classifier trained api server cli
"""
RANK = {name: rank for rank, name in enumerate(LAYERS.split())}


def imports():
    """Yield each module with each name that it imports, also inside a function."""
    for path in [*ROOT.glob("ocl_jax/**/*.py"), *ROOT.glob("data_pipelines/**/*.py")]:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        if module == "ocl_jax.__init__":  # it only lists the public names
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)


def our_imports():
    return [pair for pair in imports() if pair[1].startswith(("ocl_jax", "data_pipelines"))]


def layer(module):
    return module.removeprefix("ocl_jax.").partition(".")[0]


def refuse_cycles(pairs):
    """Within every package, its modules and subpackages must import each other in one order."""
    graph = collections.defaultdict(set)
    for module, imported in pairs:
        ours, theirs = module.split("."), imported.split(".")
        shared = 0
        while shared < min(len(ours), len(theirs)) - 1 and ours[shared] == theirs[shared]:
            shared += 1
        if ours[shared] != theirs[shared]:
            graph[".".join(ours[: shared + 1])].add(".".join(theirs[: shared + 1]))
    graphlib.TopologicalSorter(graph).prepare()


def test_imports_run_one_way():
    assert len(our_imports()) > 100
    assert not [(a, b) for a, b in our_imports() if RANK[layer(b)] > RANK[layer(a)]]


def test_no_package_has_a_cycle_among_its_parts():
    refuse_cycles(our_imports())


def test_a_cycle_between_subpackages_would_be_found():
    hidden = ("ocl_jax.learners.training.losses", "ocl_jax.learners.replay.buffer.Buffer")
    with pytest.raises(graphlib.CycleError):
        refuse_cycles([*our_imports(), hidden])


def test_the_commands_and_the_server_keep_out_of_a_classifiers_parts():
    parts = ("ocl_jax.learners.knn", "ocl_jax.classifier.picture", "ocl_jax.features")
    parts += ("ocl_jax.classifier.encoder", "ocl_jax.classifier.teaching.teach")
    outside = [pair for pair in our_imports() if layer(pair[0]) in ("cli", "server")]
    assert not [pair for pair in outside if pair[1].startswith(parts)]


def test_libraries_stay_in_their_layers():
    users = {}
    for module, imported in imports():
        users.setdefault(imported.partition(".")[0], set()).add(layer(module))
    assert users["faiss"] == {"memory"} and "data_pipelines" not in users["jax"]
    assert not {"torch", "tensorflow", "experiments"} & set(users)


@pytest.mark.slow
def test_the_accelerator_benchmark_needs_only_the_jax_stack():
    script = """
import sys
for name in '''faiss PIL pyarrow sklearn matplotlib tqdm threadpoolctl ml_collections safetensors
    huggingface_hub tensorflow_datasets h5py jinja2'''.split():
    sys.modules[name] = None
from experiments.benchmarks import accelerator
print(accelerator.device_memory.ACM(2, memory='auto').predict_then_learn([[1, 0], [0, 1]], [4, 5]))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT) == b"[-1  4]\n"
