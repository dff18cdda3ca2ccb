# Every target installs what it needs into one virtual environment, $(VENV).
PYTHON ?= python3
VENV ?= .venv
CUDA ?= 12
# The commit of 0.1.0, the baseline of re-ranking on a GPU.
RELEASE := f33bf57
BIN := $(VENV)/bin

.PHONY: demo test lint docs bench gpu

demo: $(VENV)/.has-examples
	$(BIN)/python examples/digits.py

test: $(VENV)/.has-test
	$(BIN)/python -m pytest

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The reference depends on docstrings that Sphinx cannot track, so each build starts afresh.
docs: $(VENV)/.has-docs
	$(BIN)/python -m sphinx --fresh-env --fail-on-warning --keep-going --quiet --conf-dir docs . build/docs
	@echo "Open build/docs/index.html"

bench: $(VENV)/.has-bench $(VENV)/.has-mpi
	$(BIN)/python -m benchmarks

gpu: $(VENV)/.has-test $(VENV)/.has-cuda$(CUDA) $(VENV)/.has-bench-gpu
	$(BIN)/python -c "import cupy; cupy.cuda.Device().use()"
	$(BIN)/python -m pytest -m gpu
	mkdir -p build/release && git archive $(RELEASE) chainer_reid | tar -x -C build/release
	$(BIN)/python -m benchmarks.gpu --release build/release

# An older pip would omit the start-up hook from an editable install.
# Chainer's setup.py imports pkg_resources, so it is built beside a setuptools that still has it.
$(VENV)/.has-%: pyproject.toml setup.py
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=23" "setuptools>=77,<81"
	$(BIN)/python -m pip install --quiet --no-build-isolation --editable ".[chainer,$*]"
	touch $@
