PYTHON ?= python3
BIN := .venv/bin
# Packages are compiled as they are first imported. Without that cache, each process of the tests compiles PyTorch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint pytest test-services benchmark

demo: .venv/runtime
	$(BIN)/gcvqae demo

test: lint pytest

lint: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

pytest: .venv/development
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# These start PostgreSQL, MinIO, Spark and MLflow, so initdb, minio and java must be installed.
test-services: .venv/services
	$(BIN)/pytest tests/services

# make benchmark DATA=folder [JOBS="accuracy epochs"]
benchmark: .venv/development
	$(BIN)/python benchmarks/run.py $(DATA) $(JOBS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/development: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@ .venv/runtime

.venv/services: .venv/development
	$(BIN)/pip install --quiet --no-compile --editable ".[postgres,delta,spark]" mlflow-skinny
	touch $@
