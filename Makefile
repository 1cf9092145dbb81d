# Each target sets up .venv by itself, with the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
BACKEND ?= torch

.PHONY: demo test bench

demo: .venv/installed-$(BACKEND)-robotics
	$(BIN)/goalrl train FetchReach-v4 --backend $(BACKEND) --steps 4000 --logdir runs/demo-$(BACKEND)
	$(BIN)/goalrl eval runs/demo-$(BACKEND) --backend $(BACKEND)

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2 --dist loadgroup

bench: .venv/installed-bench-tf
	@echo "Ready. docs/benchmarks.md has the commands."

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# The name lists the extras, as in installed-torch-robotics.
.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$$(echo $* | tr - ,)]"
	touch $@
