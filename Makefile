PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
JS_PACKAGES = tests/registry/packages

.PHONY: demo test test-slow test-all soak lint docs bench bench-peers bench-ray compile constraints

demo: $(VENV)/has-server
	$(BIN)/spec27 try agents_registry/demo.py -m "Hello" -m "My order is A-17" -m "Which order did I mention?"
	$(BIN)/spec27 run agents_registry/demo.spec27.yaml
	@echo; echo "The shop's agent has a planted bug, so one of its eleven cases is meant to fail."
	$(BIN)/spec27 run examples/shop/shop.spec27.yaml --replay examples/shop/recordings; test $$? -eq 1

test: $(VENV)/has-test compile
	$(BIN)/pytest -q -n 3 --dist worksteal -m "not slow"

test-slow: $(VENV)/has-test $(VENV)/has-test-slow $(JS_PACKAGES)/node_modules build/client-generator build/adk compile
	$(BIN)/pytest -q -n 3 --dist worksteal -m slow

test-all: test test-slow

soak: $(VENV)/has-test $(VENV)/has-test-slow compile
	$(BIN)/python tests/soak/soak.py 50000 50 $(SEED)

lint: $(VENV)/has-test $(VENV)/has-test-slow $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/has-base
	$(BIN)/python docs/generate.py

bench: $(VENV)/has-test $(VENV)/has-bench compile
	$(BIN)/python benchmarks/bench.py
	$(BIN)/python benchmarks/bench_files.py
	$(BIN)/python benchmarks/bench_gateway.py
	$(BIN)/python benchmarks/bench_worlds.py
	$(BIN)/python benchmarks/bench_adapters.py
	$(BIN)/python benchmarks/bench_injection.py
	$(BIN)/python benchmarks/bench_branches.py
	$(BIN)/python benchmarks/bench_libraries.py
	$(BIN)/python benchmarks/bench_runs.py
	$(BIN)/python benchmarks/bench_server.py
	$(BIN)/python benchmarks/bench_operating.py

bench-peers: $(VENV)/has-test $(VENV)/has-bench $(addprefix build/peers/,frameworks openevals inspect release current)
	build/peers/current/bin/pip install -q --disable-pip-version-check --no-deps --force-reinstall .
	$(BIN)/python benchmarks/bench_replays.py build/peers
	$(BIN)/python benchmarks/bench_peers.py build/peers
	$(BIN)/python benchmarks/bench_release.py build/peers

bench-ray: $(VENV)/has-test $(VENV)/has-test-slow compile
	$(BIN)/python benchmarks/bench_cluster.py

build/peers/frameworks: PEER = -c constraints.txt openai openai-agents langchain langchain-openai pytest pytest-xdist vcrpy==10.0.0
build/peers/openevals: PEER = openevals==0.2.2
build/peers/inspect: PEER = inspect-ai==0.3.298
build/peers/release: PEER = -c constraints.txt httpx git+file://$(CURDIR)@a1dda19
build/peers/current: PEER = -c constraints.txt .
build/peers/%:
	$(PYTHON) -m venv $@
	$@/bin/pip install -q --disable-pip-version-check $(PEER) || { rm -rf $@; exit 1; }

# In an environment of its own, since it needs other versions of our libraries.
build/client-generator:
	$(PYTHON) -m venv $@
	$@/bin/pip install -q --disable-pip-version-check openapi-python-client==0.29.1 || { rm -rf $@; exit 1; }

# The same goes for Google's agent framework.
build/adk:
	$(PYTHON) -m venv $@
	$@/bin/pip install -q --disable-pip-version-check google-adk==2.17.1 || { rm -rf $@; exit 1; }

$(JS_PACKAGES)/node_modules: $(JS_PACKAGES)/package.json
	npm install --silent --no-package-lock --no-audit --no-fund --ignore-scripts --prefix $(JS_PACKAGES)
	@touch $@

# An installed wheel has its bytecode, and a sandbox may not write any into the checkout.
compile: $(VENV)/has-base
	@$(BIN)/python -m compileall -q sandbox spec27_host

constraints:
	rm -rf build/pins && $(PYTHON) -m venv build/pins
	build/pins/bin/pip install -q ".[test,test-slow,lint,bench]"
	build/pins/bin/pip freeze --exclude spec27-host > constraints.txt

$(VENV)/has-base: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Spec27 needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e .
	@touch $@

$(VENV)/has-%: $(VENV)/has-base
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e ".[$*]"
	@touch $@
