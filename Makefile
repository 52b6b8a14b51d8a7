PYTHON ?= python3
# The newest JAX needs Python 3.12.
NEWEST_PYTHON ?= python3.12
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
PYTEST := $(BIN)/pytest --quiet --numprocesses=2 --dist=worksteal
# Once installed, JAX's CUDA plugin must follow the locked version of JAX.
CUDA := $(if $(wildcard .venv/lib/*/site-packages/jax_cuda12_plugin),"jax[cuda12]")

.PHONY: install install-gpu demo quick test lint docs check-gpu check-kernel

install: .venv/installed

# Made once: a second Python, run over the first one's environment, would break it.
$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: requirements.txt setup.py | $(BIN)/pip
	$(PIP) --requirement requirements.txt $(CUDA)
	$(PIP) --no-deps --editable .
	touch $@

demo: install
	$(BIN)/ocl-jax compare --data=digits --backbone=resnet18 --resolution=32 --workdir=runs/demo \
		--methods=acm,hybrid,ncm,slda,logistic,svm

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

quick: lint
	$(PYTEST) -m "not slow"

test: docs lint
	$(PYTEST)

docs: install
	$(BIN)/mkdocs build --strict

# Compiles for an H100 with no card, under the oldest JAX that setup.py allows and the newest that
# has a CUDA plugin. Each gets an environment of its own, of 2 GB.
OLDEST_JAX := $(shell sed -n 's/.*"jax>=\([0-9.]*\)".*/\1/p' setup.py)
check-gpu: check-gpu-oldest check-gpu-newest
check-gpu-oldest: JAX_VERSION := ==$(OLDEST_JAX)
check-gpu-%: .venv/%/bin/pip
	$< install --quiet --upgrade --editable . pytest nvidia-cuda-nvcc-cu12 \
		"jax[cuda12-local]$(JAX_VERSION)"
	JAX_PLATFORMS=cpu $(<D)/pytest --quiet --noconftest -rP tests/scaling/check_h100.py

# The locked JAX cannot interpret the GPU's search kernel on a CPU, and later ones can.
check-kernel: .venv/kernel/bin/pip
	$< install --quiet --upgrade jax absl-py hypothesis pytest
	$(<D)/pytest --quiet tests/scaling/test_kernel.py

.PRECIOUS: .venv/%/bin/pip
.venv/%/bin/pip:
	$(NEWEST_PYTHON) -m venv .venv/$*

# faiss-cpu and faiss-gpu provide one module, so in one folder each would overwrite the other.
# faiss-gpu gets a folder of its own, first on the path, which no later install writes to.
# It is built for x86-64 alone. The NVIDIA libraries that it needs are those that JAX brings,
# and cuRAND.
install-gpu: install
	$(PIP) "jax[cuda12]==$$($(BIN)/python -c 'import jax; print(jax.__version__)')"
ifeq ($(shell uname -m),x86_64)
	$(PIP) nvidia-curand-cu12
	$(PIP) --no-deps --upgrade --target .venv/faiss-gpu faiss-gpu==1.15.1
	echo 'import sys; sys.path.insert(0, sys.prefix + "/faiss-gpu")' \
		> "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/faiss-gpu.pth"
endif
