PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip
INSTALL := $(PIP) install --constraint constraints.txt
# `make run GPU=` skips the CUDA libraries on a machine that has a GPU.
GPU ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes)
# CTranslate2 and ONNX Runtime have CUDA 12 builds only for x86-64.
CUDA := $(and $(GPU),$(filter x86_64,$(shell uname -m)))
# A file's tests share their servers, so they stay together. `make test PARALLEL=` uses one process.
PARALLEL ?= --numprocesses 2 --dist loadfile

.PHONY: run install test test-all test-slow test-agents lint gpu-check FORCE

run: .venv/.base $(if $(CUDA),.venv/.cuda)
	$(BIN)/speechgate serve $(ARGS)

# `make install EXTRAS=torch,ray` adds extras, and then repeats the CUDA set-up, which pip undoes.
install: .venv/.base
	$(if $(EXTRAS),$(INSTALL) --editable ".[$(shell echo $(EXTRAS) | tr -s ' ,' ,)]")
	$(if $(CUDA),$(set-up-cuda))

test: .venv/.dev
	$(BIN)/pytest $(PARALLEL) -m "not slow" $(ARGS)

test-all: test test-slow test-agents

# torch and the other heavy extras are installed in .venv/all, so that `make test` runs without them.
test-slow: .venv/all/.installed .venv/mlflow/.installed
	.venv/all/bin/pytest $(PARALLEL) -m "slow and not agents" $(ARGS)

test-agents: .venv/all/.installed .venv/agents/.installed .venv/agents/.node
	.venv/all/bin/pytest -m agents $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint Dockerfile

# If $(PYTHON) has torch and transformers, the check uses it and needs no network.
# Otherwise they are installed in .venv/gpu.
gpu-check:
	@$(if $(GPU),,echo "FAILED. There is no NVIDIA GPU here: nvidia-smi lists none." >&2; exit 1)
	@if $(PYTHON) -c 'import torch, transformers' 2>/dev/null; then python="$(PYTHON)"; \
	else $(MAKE) .venv/gpu/.installed || exit; python=.venv/gpu/bin/python; fi; \
	$$python -u -m benchmarks.gpu_check $(ARGS)

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("speechgate needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/.base: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: .venv/.base
	$(INSTALL) --editable ".[dev]"
	@touch $@

.venv/all/.installed: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(BIN)/python -m venv .venv/all
	.venv/all/bin/python -m pip install --constraint constraints.txt --editable \
		".[dev,coqui,torch,ray,cosyvoice]" "transformers[serving]" s3tokenizer
	@touch $@

.venv/gpu/.installed: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(BIN)/python -m venv .venv/gpu
	.venv/gpu/bin/python -m pip install --constraint constraints.txt --editable ".[cuda,torch]"
	@touch $@

# The tests run these programs from separate environments, because their pins conflict with ours.
.venv/mlflow/.installed: PACKAGES := mlflow==3.18.2
.venv/agents/.installed: PACKAGES := livekit-plugins-openai==1.8.9 "pipecat-ai[openai]==1.15.0" \
	"openai-agents[voice]==0.28.0"
.venv/mlflow/.installed .venv/agents/.installed: Makefile | .venv/pyvenv.cfg
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install $(PACKAGES)
	@touch $@

.venv/agents/.node: .venv/agents/.installed
	$(if $(shell command -v npm),npm install --prefix $(@D) --no-save --no-audit --ignore-scripts \
		openai@7.79.0 ws@8.23.4 && touch $@)

# Any install of speechgate brings back the CPU build of ONNX Runtime, and then this runs again.
.venv/.cuda: .venv/.base $(if $(wildcard .venv/lib/*/site-packages/onnxruntime-*.dist-info),FORCE)
	$(set-up-cuda)

# onnxruntime and onnxruntime-gpu install the same files, so only one may be present. Nothing is
# removed until the GPU build has been installed once, so a failed download leaves the CPU build.
define set-up-cuda
$(INSTALL) --editable ".[cuda]" "onnxruntime-gpu[cuda,cudnn]"
@rm -f .venv/.cuda
$(PIP) uninstall --yes onnxruntime onnxruntime-gpu
$(INSTALL) onnxruntime-gpu
@touch .venv/.cuda
endef
