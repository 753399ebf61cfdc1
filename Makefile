PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
FLOWKIT := $(BIN)/flowkit
SAMPLES := data/samples
PAIR := $(SAMPLES)/flow/frame10.png $(SAMPLES)/flow/frame11.png
TRUTH := $(SAMPLES)/flow/flow10.flo
TRAIN := $(FLOWKIT) train-bright --dataset synthetic --recipe sintel --recipe flowkit/nets/bundled.toml \
	--device cpu --threads 1 --cache runs/cache --resume
BENCHMARKS := affine align bundled commands functions hard_stacks interpolation kernel_matrix measure \
	networks paper real_light stabilisation tracking training

.PHONY: install demo test test-oldest test-newest lint docs bounds wheel-check bench gpu-check model clean

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) '.[dev]'
	touch $@

$(VENV)/.peers: $(INSTALLED)
	$(INSTALL) '.[bench]'
	touch $@

demo: $(INSTALLED)
	$(FLOWKIT) filterflow $(PAIR) -o out/filterflow.flo
	$(FLOWKIT) evaluate out/filterflow.flo $(TRUTH)
	$(FLOWKIT) visualize out/filterflow.flo --truth $(TRUTH) -o out/filterflow.png
	$(FLOWKIT) infer $(PAIR) -o out/network.flo --preview out/network.png
	$(FLOWKIT) evaluate out/network.flo $(TRUTH)

test: $(INSTALLED)
	$(BIN)/pytest

# The oldest dependencies that pyproject.toml allows.
test-oldest:
	$(PYTHON) -m venv --clear $(VENV)-oldest
	grep -oE '"[a-z0-9]+>=[0-9.]+' pyproject.toml | tr -d '"' | sed 's/>=/==/' >$(VENV)-oldest/pins.txt
	$(VENV)-oldest/bin/pip install --quiet --constraint $(VENV)-oldest/pins.txt --editable '.[dev]'
	$(VENV)-oldest/bin/pytest

# The newest dependencies that pyproject.toml allows. Name the newest interpreter in PYTHON.
test-newest:
	$(PYTHON) -m venv --clear $(VENV)-newest
	$(VENV)-newest/bin/pip install --quiet --editable '.[dev]'
	$(VENV)-newest/bin/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(INSTALLED)
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/manual

# Numba's cache does not tell checked kernels from unchecked ones, so these get their own.
bounds: $(INSTALLED)
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(VENV)/checked-kernels $(BIN)/pytest \
		tests/classical/test_odd_input.py tests/classical/test_kernels.py

wheel-check:
	PYTHON=$(PYTHON) tests/check_install.sh

# Every part runs, even after one has missed a target.
bench: $(VENV)/.peers
	@status=0; for part in benchmarks $(addprefix benchmarks.,$(BENCHMARKS)); do \
		$(BIN)/python -m $$part || status=1; \
	done; exit $$status

gpu-check: $(INSTALLED)
	$(BIN)/python -m benchmarks.gpu_check

# Trains the bundled weights anew. Run it again to continue after an interruption.
model: $(INSTALLED)
	$(TRAIN) --recipe flowkit/nets/bundled-alone.toml --out runs/alone
	$(TRAIN) --init runs/alone --out runs/guided
	$(TRAIN) --recipe flowkit/nets/bundled-final.toml --init runs/guided --out runs/bundled
	cp runs/bundled/weights.safetensors flowkit/nets/bundled.safetensors
	$(BIN)/python -m benchmarks.fitting.signature flowkit/nets/bundled.safetensors
	$(BIN)/python -m benchmarks.fitting.chooser --out runs/chooser
	cp runs/chooser/chooser.safetensors flowkit/fusion/chooser.safetensors
	$(BIN)/python -m benchmarks.fitting.signature flowkit/fusion/chooser.safetensors

clean:
	rm -rf $(VENV) $(VENV)-oldest $(VENV)-newest out build dist
	find flowkit -name '*.nb[ic]' -delete
