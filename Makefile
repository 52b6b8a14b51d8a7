PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
PYTEST := $(BIN)/pytest --quiet --numprocesses=2 --dist=worksteal
# Once installed, JAX's CUDA plugin must follow the locked version of JAX.
CUDA := $(if $(wildcard .venv/lib/*/site-packages/jax_cuda12_plugin),"jax[cuda12]")

.PHONY: install install-gpu demo quick test lint docs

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
