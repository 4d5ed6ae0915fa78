SOAK_SECONDS ?= 600
SOAK_IO ?= uring
SOAK_MESSAGES ?= 10000000

.PHONY: soak soak-cut-through

soak: setup
	@[ "$$(id -u)" = 0 ] || { echo "The soak loads BPF programs: run \`sudo make soak\`." >&2; exit 1; }
	cd tests && ../$(BIN)/python -m faults.soak $(SOAK_SECONDS) --io $(SOAK_IO)

soak-cut-through: test-setup
	@[ "$$(id -u)" = 0 ] || { echo "The soak loads BPF programs: run \`sudo make $@\`." >&2; exit 1; }
	cd tests && ../$(BIN)/python -m kernel.cut_through.soak.run $(SOAK_MESSAGES) --io $(SOAK_IO)
