PYTHON ?= python3
BIN := .venv/bin

.PHONY: proto help install demo test test-devices lint

help:  ## List these commands
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 16

install: .venv/installed  ## Build .venv with boardfit, the demo's data and the developer tools

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[demo,dev]'
	@touch $@

demo: install  ## Fit a solar-cell defect classifier to a budget on this machine
	$(BIN)/python examples/solar_cells/prepare.py
	$(BIN)/boardfit optimize examples/solar_cells/job.yaml --out runs/solar-cells

test: install  ## Run the tests
	$(BIN)/pytest -q -n 2 --dist worksteal

test-devices: install  ## Install real parts (sshd, Python 3.8, OpenVINO, RKNN, qemu) and test against them
	$(BIN)/python -m tests.parts.install
	$(BIN)/pytest -q -m devices

lint: install  ## Check style, types and the order of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

proto: install  ## Compile proto/agent.proto after changing it
	$(BIN)/python proto/generate.py
