PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
CORE := python/fleetpack/_core.abi3.so
RUST_SOURCES := Cargo.toml Cargo.lock $(shell find rust -name '*.rs' -o -name Cargo.toml)
export PATH := $(CURDIR)/$(BIN):$(PATH)

# Each worker has a control plane of its own. They mostly wait, so there are more than cores.
WORKERS ?= 4
PYTEST := $(BIN)/pytest --dist worksteal --numprocesses
SOAK = $(BIN)/python -m benchmarks.soak "$(TRACE)"

.PHONY: bench help dist build generate demo check
.PHONY: test test-quick test-python test-rust test-image lint lint-python lint-rust

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-11s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# Installing also builds the Rust module.
$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
	touch -c $(CORE)

$(CORE): $(RUST_SOURCES) | $(VENV)/.installed
	VIRTUAL_ENV=$(CURDIR)/$(VENV) $(BIN)/maturin develop --release --skip-install --quiet
	touch $@

build: $(VENV)/.installed $(CORE) ## Install fleetpack and its tools into .venv
	@$(BIN)/python -m compileall -q python

demo: build ## Empty a GPU node on a local control plane
	$(BIN)/fleetpack demo $(ARGS)

test: test-rust test-python ## Run the Rust and Python tests, end-to-end ones included

test-quick: build ## Run the Python tests that need no control plane or Gitea
	$(PYTEST) logical -m 'not servers' $(ARGS)

test-python: build
	$(PYTEST) $(WORKERS) $(ARGS)

test-rust:
	cargo test --locked --package fleetpack-packing

test-image: build ## Build the image with buildah and run the job from it; STAND_INS=1 needs no registry
	STAND_INS=$(STAND_INS) tests/image/build.sh $(BIN)/pytest --capture=no tests/image/run_job.py $(ARGS)

generate: build ## Write the CRDs, editor schemas, kustomize bases and the chart's files
	$(BIN)/python -m fleetpack.kinds.crds manifests/crds
	$(BIN)/python -m fleetpack.manifests.editor_schemas manifests/schemas
	$(BIN)/python -m fleetpack.install.bases manifests/deploy
	$(BIN)/python -m fleetpack.install.chart manifests/helm/fleetpack

lint: lint-python lint-rust ## Check style, types, layers and generated files

lint-python: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m fleetpack.kinds.crds --check manifests/crds
	$(BIN)/python -m fleetpack.manifests.editor_schemas --check manifests/schemas
	$(BIN)/python -m fleetpack.install.bases --check manifests/deploy
	$(BIN)/python -m fleetpack.install.chart --check manifests/helm/fleetpack

lint-rust:
	cargo fmt --all --check
	PYO3_PYTHON=$(PYTHON) cargo clippy --locked --workspace --all-targets -- --deny warnings

dist: $(VENV)/.installed ## Build the sdist, and from it the abi3 wheel, into dist/
	$(BIN)/maturin build --release --locked --sdist --out dist

bench: build ## Measure speed, memory and packing; TRACE=folder adds the production fleets, USAGE_TRACE=folder measured use, KAI=folder real KAI, HAMI=program real HAMi
	$(BIN)/pip install --quiet ortools
	$(BIN)/python -m benchmarks.quantities
	$(BIN)/python -m benchmarks.validate
	$(BIN)/python -m benchmarks.oversized
	$(BIN)/python -m benchmarks.exact
	$(BIN)/python -m benchmarks.rooms $(if $(TRACE),"$(TRACE)")
	$(BIN)/python -m benchmarks.real_cluster
	$(BIN)/python -m benchmarks.watch
	$(BIN)/python -m benchmarks.usage_week
	$(if $(USAGE_TRACE),$(BIN)/python -m benchmarks.usage_trace "$(USAGE_TRACE)")
	$(BIN)/python -m benchmarks.live_cluster --seeds 1 2 3
	$(BIN)/python -m benchmarks.scan_live --seeds 1 2 3
	$(if $(HAMI),FLEETPACK_HAMI_SCHEDULER="$(HAMI)" $(BIN)/python -m benchmarks.hami --seeds 1 2)
	$(BIN)/python -m benchmarks.day empty fleetpack --seeds 1 2 3
	$(BIN)/python -m benchmarks.day empty fleetpack --fractions
	$(BIN)/python -m benchmarks.chaos --seeds 1 2 --seconds 900
	$(BIN)/python -m benchmarks.chaos --seeds 3 4 --seconds 900 --defaults
	$(BIN)/python -m benchmarks.chaos --seeds 5 6 --seconds 900 --defaults --single-passes
ifdef TRACE
	$(BIN)/python -m benchmarks.packing "$(TRACE)"
	$(BIN)/python -m benchmarks.pod_rules "$(TRACE)"
	$(BIN)/python -m benchmarks.scale "$(TRACE)"
	$(BIN)/python -m benchmarks.scan "$(TRACE)"
	$(BIN)/python -m benchmarks.limit "$(TRACE)"
	$(BIN)/python -m benchmarks.one_pool "$(TRACE)"
	$(BIN)/python -m benchmarks.idle_pass "$(TRACE)"
	$(SOAK) --option steer=false
	$(SOAK) --runs kai kube --seeds 1 2 3
	$(SOAK) --runs peers --seeds 1 2 3
	$(SOAK) --runs kai --start-seconds 20 --option parallel=1
	$(SOAK) --runs kai --start-seconds 20 --option parallel=20 --option max-unavailable=25%
ifdef KAI
	FLEETPACK_KAI_ASSETS="$(KAI)" $(SOAK) --runs kai --option steer=false
	FLEETPACK_KAI_ASSETS="$(KAI)" $(SOAK) --runs kai --seeds 1 2 3
endif
else
	@echo "Left out: the production fleets and the soaks, which need TRACE=folder. See docs/performance.md."
endif

check: lint test ## Everything that CI runs
