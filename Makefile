PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
OLDEST_PYTHON ?= python3.12
OLDEST := build/oldest
PYTEST := pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: install demo test test-oldest lint docs bench bench-quick

install: .venv/installed

.venv/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

# The comparison finds the two runs finished, and sets them side by side.
demo: install
	mkdir -p runs/demo
	cd runs/demo && ../../$(BIN)/ccrl-bench run --strategy gem --stream mixed_gauss
	cd runs/demo && ../../$(BIN)/ccrl-bench run --strategy refit --model flow --stream mixed_gauss
	cd runs/demo && ../../$(BIN)/ccrl-bench compare demo --out .

test: install
	$(BIN)/$(PYTEST) $(TESTS)

# A fresh environment, in which each library is held to its lower bound in setup.cfg.
$(OLDEST)/installed: setup.cfg pyproject.toml
	$(OLDEST_PYTHON) -m venv --clear $(OLDEST)
	sed -nE '/^install_requires/,/^$$/ s/^ +([^ #]+) >=([^,]+).*/\1==\2/p' setup.cfg > $(OLDEST)/bounds.txt
	$(OLDEST)/bin/pip install --constraint $(OLDEST)/bounds.txt --editable . hypothesis networkx openpyxl pytest-xdist
	touch $@

test-oldest: $(OLDEST)/installed
	$(OLDEST)/bin/$(PYTEST) $(TESTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

bench: install
	$(BIN)/python benchmarks/speed/side_by_side.py
	$(BIN)/python benchmarks/speed/seeds_at_once.py
	$(BIN)/python benchmarks/speed/parallel.py
	$(BIN)/python benchmarks/speed/many_domains.py
	$(BIN)/python benchmarks/speed/large_table.py
	$(BIN)/python benchmarks/speed/many_images.py
	$(BIN)/python benchmarks/speed/survey.py

bench-quick: install
	$(BIN)/python benchmarks/speed/side_by_side.py gem naive agem replay --epochs 3
	$(BIN)/python benchmarks/speed/survey.py --size usual --interface python
