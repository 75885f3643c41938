PYTHON ?= python3
BIN := .venv/bin
OUT ?= model

.PHONY: run test bench gpu

# The demo, or with DATA=file a model in OUT. ARGS holds more options, as in ARGS="--label click".
run: .venv/has-longtail
ifdef DATA
	$(BIN)/longtail train "$(DATA)" --out "$(OUT)" $(ARGS)
else
	$(BIN)/longtail demo $(ARGS)
endif

test: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest $(ARGS)

# Installs about 6 GB of peers and writes 7 GB of rows, all in .peers.
bench: .venv/has-dev .peers/has-peers .peers/has-tfra
	$(BIN)/python benchmarks/table_step.py
	$(BIN)/python benchmarks/table_sweep.py
	$(BIN)/python benchmarks/train_text.py
	$(BIN)/python benchmarks/train_deep.py
	$(BIN)/python benchmarks/sharded.py
	$(BIN)/python benchmarks/serving.py
	$(BIN)/python benchmarks/ops.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/turnover.py
	$(BIN)/python benchmarks/disk.py
	$(BIN)/python benchmarks/startup.py
ifdef LONGTAIL_DATA
	$(BIN)/python benchmarks/quality.py
	$(BIN)/python benchmarks/deep_quality.py
	$(BIN)/python benchmarks/pruning.py
endif

# On a machine with a GPU: the CUDA tests and benchmark, into gpu-results.md.
gpu: .venv/has-dev
	$(BIN)/pip install --quiet "jax[cuda13]" cupy-cuda13x
	$(BIN)/python benchmarks/gpu.py $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-longtail: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/has-longtail

.peers/has-peers: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .peers
	.peers/bin/pip install --quiet --requirement $<
	touch $@

# TFRA needs an older TensorFlow, and Python 3.11.
.peers/has-tfra: benchmarks/peers/requirements-tfra.txt
	$(PYTHON) -m venv .peers/tfra
	.peers/tfra/bin/pip install --quiet --requirement $<
	touch $@
