# The targets demo, check, test, lint, peers and notebooks each do all their own set-up.

PYTHON ?= /usr/bin/python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH):/usr/sbin:/sbin
PIP := $(BIN)/pip --quiet
# Prints the lists that pyproject.toml holds under the dotted keys that follow.
REQUIREMENTS := $(BIN)/python -c 'import functools, sys, tomllib; \
	file = tomllib.load(open("pyproject.toml", "rb")); \
	[print(*functools.reduce(dict.get, key.split("."), file), sep="\n") for key in sys.argv[1:]]'
EXTRA := project.optional-dependencies

DEBIAN_PACKAGES := gcc libc6-dev linux-libc-dev libssl-dev zlib1g-dev python3-dev python3-venv \
	python3-bpfcc libbpf1 nats-server ethtool iproute2 iputils-ping procps \
	$(if $(shell command -v java),,default-jre-headless)
PEER_PACKAGES := redis-server rabbitmq-server activemq
TEST_PACKAGES := $(PEER_PACKAGES) nftables openssh-server openssh-client linux-perf chromium \
	libnats-dev golang-go golang-github-nats-io-go-nats-dev $(if $(shell command -v npm),,nodejs npm)
# PACKAGE:SERVICE, for each service that Debian starts when it installs the package.
SERVICES := nats-server:nats-server redis-server:redis-server activemq:activemq \
	rabbitmq-server:rabbitmq-server erlang-base:epmd.socket erlang-base:epmd openssh-server:ssh
CYTHON := $(shell find kernel userspace experiments -name '*.pyx' -o -name '*.pxd')
HEADERS := bpf/frame.h bpf/fence.h bpf/table.h bpf/stream.h $(shell find userspace experiments -name '*.h')

QUICK_TESTS := $(addprefix tests/, core config bpf fuzz lint docs/test_links.py \
	kernel/table kernel/test_layout.py \
	server/auth server/clients/test_stream.py server/datagram server/net server/monitoring/test_pages.py \
	client/protocol client/datagram/test_sequences.py client/datagram/test_reliability.py client/patterns client/test_sender.py \
	experiments/plan experiments/store experiments/generator spark/model spark/store/test_schema.py)

.PHONY: demo check test test-wheel lint peers notebooks setup test-setup packages root clean
.NOTPARALLEL:

demo: root setup
	@[ ! -e results/demo ] || mv -v results/demo "results/demo-$$(date -r results/demo +%F-%H%M%S)"
	$(BIN)/subduct bench experiments/plans/demo.toml --out results/demo
	$(BIN)/subduct analyze results/demo --out .

check: lint
	$(BIN)/pytest -q -n 3 --dist loadgroup $(QUICK_TESTS)

test: test-setup
	$(BIN)/pytest -n 3 --dist loadgroup

test-wheel: setup
	$(BIN)/pytest -m wheel tests/install

lint: test-setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(BIN)/cython-lint $(CYTHON)
	PYTHONPATH=tests $(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# RESULTS names a store to use in place of the sample. Jupyter is kept from asking the web for news.
notebooks: setup .venv/notebooks
	@store="$${RESULTS:-$$SUBDUCT_RESULTS}"; \
	[ ! -d "$$store" ] || store="$$(realpath -- "$$store")"; \
	SUBDUCT_RESULTS="$$store" \
	$(BIN)/jupyter-lab spark/notebooks --ip=127.0.0.1 --allow-root \
		--LabApp.news_url=None --LabApp.extension_manager=readonly \
		--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate

setup: packages .venv/built

# apt works alongside the build, which needs none of these packages.
peers: MORE_PACKAGES := $(PEER_PACKAGES)
test-setup: MORE_PACKAGES := $(TEST_PACKAGES)
test-setup: AFTER_PACKAGES := tests/stock/node_modules
peers test-setup: packages
	@$(MAKE) -s packages $(AFTER_PACKAGES) DEBIAN_PACKAGES="$(MORE_PACKAGES)" & apt=$$!; \
	$(MAKE) -s .venv/built .venv/peers; built=$$?; \
	wait $$apt && exit $$built

root:
	@[ "$$(id -u)" = 0 ] || { echo "The demo loads BPF programs: run \`sudo make demo\`." >&2; exit 1; }

# A service that comes with these packages is stopped and disabled, even if apt fails part of the
# way. One that was there before is left be.
packages:
	@set -e; missing=; new_services=; \
	has() { dpkg-query -Wf '$${Status}' $$1 2>/dev/null | grep -q 'ok installed'; }; \
	known() { dpkg-query -Wf '$${Status}' $$1 2>/dev/null | grep -qvE 'not-installed|config-files'; }; \
	for package in $(DEBIAN_PACKAGES); do has $$package || missing="$$missing $$package"; done; \
	[ -n "$$missing" ] || exit 0; \
	if [ "$$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then \
		echo "Going on without these Debian packages, which root can install:$$missing" >&2; exit 0; \
	fi; \
	echo "Installing$$missing"; \
	for pair in $(SERVICES); do known $${pair%:*} || new_services="$$new_services $$pair"; done; \
	apt-get update -qq; \
	set +e; \
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $$missing >/dev/null; \
	status=$$?; \
	for pair in $$new_services; do \
		known $${pair%:*} || continue; \
		service=$${pair#*:}; \
		systemctl stop $$service || invoke-rc.d $$service stop; \
		systemctl disable $$service || update-rc.d $$service disable; \
	done >/dev/null 2>&1; \
	exit $$status

# python-liburing compiles on one CPU, so all else is installed meanwhile.
.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	@echo "Installing what Subduct needs. PySpark is a download of about 450 MB,"
	@echo "and python-liburing compiles from source, for about two minutes."
	@$(REQUIREMENTS) build-system.requires | grep -v ^liburing > $@-tools.txt
	@$(REQUIREMENTS) project.dependencies | grep ^liburing > $@-liburing.txt
	@$(REQUIREMENTS) project.dependencies $(EXTRA).lab $(EXTRA).spark $(EXTRA).dev \
		| grep -v ^liburing > $@-others.txt
	$(PIP) install wheel --requirement $@-tools.txt
	@$(PIP) wheel --no-deps --wheel-dir .venv/wheels --requirement $@-liburing.txt & liburing=$$!; \
	$(PIP) install --requirement $@-others.txt; others=$$?; \
	wait $$liburing && exit $$others
	$(PIP) install --find-links .venv/wheels --requirement $@-liburing.txt
	@touch $@

# The build runs in this environment and not an isolated one, so python-liburing compiles only once.
.venv/built: .venv/ready setup.py $(CYTHON) $(HEADERS)
	$(PIP) install --no-build-isolation --editable .
	@touch $@

# The extra's requirements alone: to install '.[peers]' would compile Subduct again.
.venv/peers .venv/notebooks .venv/fuzz: .venv/%: .venv/ready
	@$(REQUIREMENTS) $(EXTRA).$* > $@-requirements.txt
	$(PIP) install --requirement $@-requirements.txt
	@touch $@

tests/stock/node_modules: tests/stock/package-lock.json
	@if command -v npm >/dev/null; then \
		npm ci --prefix tests/stock --ignore-scripts --no-audit --no-fund --loglevel=error; \
	fi

clean:
	rm -rf .venv build *.egg-info tests/stock/node_modules
	find kernel userspace experiments -name '*.so' -delete

include tests/fuzz/targets.mk
include tests/faults/targets.mk
include tests/qemu/targets.mk
