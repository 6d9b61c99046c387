# Every target does its own set-up. ARGS goes to the tool: make test ARGS='-k git'

BIN := .venv/bin
TEST_PACKAGES := acl bubblewrap busybox curl dropbear-bin git mmdebstrap openssh-client openssh-server podman procps python3-dev rsync runc runsc sqlite3 systemd tcsh vim-tiny
BENCH_PACKAGES := bubblewrap git openssh-client openssh-server openssh-sftp-server rsync sqlite3 sshfs $(if $(shell command -v rclone),,rclone)
# Tests on a mount mostly wait, so more workers than cores finish sooner.
WORKERS ?= $(shell n=$$(($$(nproc) * 3)); echo $$((n < 16 ? n : 16)))

# The tests start hundreds of Python processes, and each would compile our code again.
unexport PYTHONDONTWRITEBYTECODE
# Only test-live may reach a real account.
unexport SANDBOXMOUNT_LIVE

.PHONY: help demo test test-lowest test-package test-live package soak lint bench lock setup setup-tests

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

demo: setup ## Mount a local sandbox and use it; needs no account
	@scripts/demo

test: setup-tests ## Run the tests, against stand-ins on this machine
	$(BIN)/pytest -q -n $(WORKERS) $(ARGS)

test-lowest: setup-tests ## Run a few mounts with the oldest dependencies that are allowed
	scripts/test-lowest

test-package: setup-tests ## Install the .deb in a container, and run it under systemd; needs root
	SANDBOXMOUNT_DIST='$(DIST)' $(BIN)/pytest -q tests/installed $(ARGS)

package: ## Build a .deb and wheels that install with no compiler, into dist/
	@scripts/setup python3-dev
	packaging/build

test-live: ## Run Kit's tests on a real sandbox: make test-live SANDBOX=provider:id
	$(if $(SANDBOX),,$(error name a sandbox, as in: make test-live SANDBOX=daytona:sbx_...))
	@scripts/setup $(TEST_PACKAGES)
	SANDBOXMOUNT_LIVE='$(SANDBOX)' $(BIN)/pytest -q tests/kit $(ARGS)

soak: setup-tests ## Run the long model and load tests
	$(BIN)/python -m tests.soak $(ARGS)

lint: setup ## Check style, types, layering and who decides what
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/check_design.py

bench: ## Time sandboxmount beside sshfs, rclone and a local disk
	@scripts/setup $(BENCH_PACKAGES)
	$(BIN)/python -m bench $(ARGS)

lock: setup ## Bring requirements.txt in line with pyproject.toml; ARGS=--upgrade takes new releases
	scripts/lock $(ARGS)

setup: ## Only create .venv, which holds the sandboxmount command
	@scripts/setup

setup-tests:
	@scripts/setup $(TEST_PACKAGES)
	@$(BIN)/python -m compileall -q sandboxmount tests/standins
