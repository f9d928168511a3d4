PYTHON ?= python3
BIN := .venv/bin

.PHONY: test demo bench

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2

demo: .venv/installed
	$(BIN)/python examples/demo.py

# With DATA=directory, also the benchmarks on published data.
bench: .venv/installed
	$(BIN)/pip install --quiet -c constraints.txt -e ".[bench]"
	$(BIN)/python benchmarks/environments.py
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/optimum.py --seeds 6
	$(BIN)/python benchmarks/options.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/bayes.py
	$(BIN)/python benchmarks/checking.py
	$(BIN)/python benchmarks/deriving.py
ifdef DATA
	$(BIN)/python benchmarks/alignment.py $(DATA)
	$(BIN)/python benchmarks/reference.py $(DATA)
	$(BIN)/python benchmarks/digits.py $(DATA)/speech/fsdd-recordings.tar.gz
endif

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@
