.PHONY: test-virtio

test-virtio: setup
	@[ "$$(id -u)" = 0 ] || { echo "qemu's devices need root: run \`sudo make test-virtio\`." >&2; exit 1; }
	@$(MAKE) -s packages DEBIAN_PACKAGES="qemu-system-x86 busybox-static"
	$(WITH_TESTS) -m qemu.guest $(if $(KERNEL),--kernel $(KERNEL)) $(TESTS)
