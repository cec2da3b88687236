PYTHON ?= python3
BIN := .venv/bin

# Tests start hundreds of Pythons, and each would otherwise compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

FAULTS ?= 200
SEED ?= 0
# TORCH-PYTHON
COMPAT ?= 2.4-3.10 2.8-3.12 2.14-3.13
REAL_AGENTS := tests/launchers tests/worker tests/system tests/recording/test_folder_trouble.py

.PHONY: demo test test-quick test-heavy test-trainers test-gpu lint bench chaos compat

demo: .venv/.product
	$(BIN)/ft-profile demo

test: .venv/.development .venv/nvrx
	$(BIN)/pytest -n 3 --dist worksteal

test-quick: .venv/.development
	RANDOM_JOBS=50 $(BIN)/pytest -n 3 --dist loadgroup -m 'not agents and not heavy and not gpu'

test-heavy: .venv/.development .venv/nvrx-inprocess .venv/kubernetes .venv/torchft
	$(BIN)/pip install -q lightning transformers accelerate deepspeed \
		mmengine-lite opencv-python-headless matplotlib
	# DeepSpeed compiles this at its first start, for longer than a test waits.
	PATH=$(abspath $(BIN)):$$PATH DS_ACCELERATOR=cpu $(BIN)/python -c \
		'from deepspeed.ops.op_builder.cpu import ShareMemCommBuilder as B; B().load()'
	$(BIN)/pytest -m heavy

test-trainers: .venv/.development
	$(BIN)/pip install -q -c requirements-dev.txt accelerate datasets deepspeed keras lightning \
		fastcore fastdownload fastprogress fasttransform 'plum-dispatch<2.10' scikit-learn \
		matplotlib mmengine-lite opencv-python-headless stable-baselines3 transformers trl
	$(BIN)/pip install -q --no-deps fastai megatron-core
	$(BIN)/pytest -m trainers

test-gpu: .venv/.development
	$(BIN)/pytest -m gpu

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.development .venv/nvrx-inprocess .venv/torchft
	$(BIN)/python -m benchmarks

chaos: .venv/.development
	$(BIN)/python -m benchmarks.chaos --faults $(FAULTS) --seed $(SEED) $(addprefix --scene ,$(SCENES))

compat: .venv/.development $(addprefix .venv/compat/,$(COMPAT))
	failed=0; for home in .venv $(addprefix .venv/compat/,$(COMPAT)); do \
		$$home/bin/python -c 'import sys, torch; print(torch.__version__, sys.version)'; \
		$$home/bin/python -m pytest -q -n 3 --dist worksteal $(REAL_AGENTS) || failed=1; \
	done; exit $$failed

.venv/.product: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c requirements-dev.txt numpy -e .
	touch $@

.venv/.development: .venv/.product requirements-dev.txt
	$(BIN)/pip install -q -r requirements-dev.txt -e '.[all]'
	touch $@

.venv/nvrx: | .venv/.development
	$(BIN)/pip install -q defusedxml httpx nvidia-ml-py packaging psutil pyyaml
	$(BIN)/pip install -q --no-deps --only-binary :all: --platform manylinux_2_39_x86_64 \
		--python-version 3.12 --target $@ nvidia-resiliency-ext==0.7.1

# The last release whose wheel has the in-process restart.
.venv/nvrx-inprocess: | .venv/nvrx
	$(BIN)/pip install -q --no-deps --only-binary :all: --platform manylinux_2_39_x86_64 \
		--python-version 3.12 --target $@ nvidia-resiliency-ext==0.6.0

# Without micromamba, the tests that need these programs look on PATH, or are skipped.
.venv/kubernetes: | .venv/.product
	-micromamba create -q -y -p $(abspath $@) -c conda-forge 'kubernetes-server=1.34' \
		'kubernetes-client=1.34' etcd

# It cannot be imported beside the release of OpenTelemetry that we test with.
.venv/torchft: | .venv/.development
	$(BIN)/pip install -q --no-warn-conflicts --target $@ opentelemetry-exporter-otlp-proto-http==1.39.1
	$(BIN)/pip install -q --no-deps --upgrade --target $@ torchft==0.2.0

# Made with micromamba, whose CPU builds of torch are small.
.venv/compat/%: | .venv/.product
	micromamba create -q -y -p $(abspath $@) -c conda-forge pip numpy \
		'python=$(word 2,$(subst -, ,$*))' 'pytorch=$(word 1,$(subst -, ,$*)).*=cpu*'
	$@/bin/pip install -q pytest pytest-timeout pytest-xdist tqdm msgspec py-spy coverage fusepy \
		nv-one-logger-core pyyaml
	$@/bin/pip install -q --no-deps -e .
