#!/busybox sh
# The guest's first process. It runs /command among the host's files, and reports the exit status
# on the second serial port.
set -e
/busybox mkdir /host
for module in /modules/*; do
	/busybox insmod "$module"
done
/busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
/busybox mount -t proc proc /host/proc
/busybox mount -t sysfs sysfs /host/sys
/busybox mount -t devtmpfs devtmpfs /host/dev
/busybox mount -t tmpfs -o mode=755 tmpfs /host/run
/busybox mkdir -m 1777 /host/run/tmp
/busybox chroot /host /bin/sh -c "ip link set lo up"
status=0
/busybox chroot /host /bin/sh -c "$(/busybox cat /command)" </host/dev/null || status=$?
echo $status >/host/dev/ttyS1
/busybox poweroff -f
