"""`make soak-cut-through`: stock clients check every byte, while faults are injected.

Each round has six new clients, two each of nats-py, nats.go and nats.c, on two workers and on all
CPUs. Each is given a connected socket, whose sequence numbers are about to wrap in both directions.
Its arguments are that descriptor, its number, the number of clients, a file of random bytes, and a
file whose appearance tells it to stop.

A client subscribes twice to what all publish, prints `ready`, and waits for a line. Then in each
turn it publishes 40 messages, whose every byte follows from its number and theirs. They are 1 ms
apart, or in one turn of 16 a burst. It sends a PING, and at the PONG must have all of its own back.
It checks what has come against the next that is due from each publisher, and prints `checked`, with
its counts of messages and turns. In one turn of four it has a third subscription, except with
nats.c, whose version 3.4 is unsafe if a subscription is destroyed while its messages come.

At the end it publishes an empty message, and waits for everyone's. It prints `done`, and how many
messages it has checked, has published, and has had on its two lasting subscriptions.
"""

import argparse
import collections
import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from harness.configured import reload, write_config
from harness.link import BROKER, BROKER_6, Link
from kernel.cut_through import sequence_numbers
from kernel.cut_through.soak.faulty_wire import FaultyWire
from stock.compilers import build_c, build_go

HERE = Path(__file__).parent
CLIENTS = 6
ROUND_MESSAGES = 1_000_000
SPOILED_ONE_IN = 200
STALL_TIMEOUT_S = 30


def count_zero_windows(process):
    lines = Path(f"/proc/{process.pid}/net/netstat").read_text().splitlines()
    return int(dict(zip(lines[0].split(), lines[1].split(), strict=True))["TCPToZeroWindowAdv"])


class Client:
    def __init__(self, command, sock, index, folder):
        self.sock, self.checked, self.turns, self.totals = sock, 0, 0, None
        self.first_seqs, self.churns = self._seqs(), Path(command[0]).name != "check_nats_c"
        arguments = sock.fileno(), index, CLIENTS, folder / "pattern", folder / "stop"
        self.process = subprocess.Popen(
            [*command, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[sock.fileno()],
        )
        self._reader = threading.Thread(target=self._follow)

    def start(self):
        self.moved_at = time.monotonic()
        self._reader.start()
        os.write(self.process.stdin.fileno(), b"\n")

    def _follow(self):
        for line in self.process.stdout:
            self.moved_at, (word, *numbers) = time.monotonic(), line.split()
            if word == b"checked":
                self.checked, self.turns = map(int, numbers)
            else:
                self.checked, *self.totals = map(int, numbers)

    def _seqs(self):
        return sequence_numbers.next_to_send(self.sock), sequence_numbers.next_to_receive(self.sock)

    def finish(self):
        """Returns whether its numbers have wrapped, towards the broker and from it."""
        assert self.process.wait(STALL_TIMEOUT_S) == 0, f"{self.process.args} has failed"
        self._reader.join()
        return [now < first for now, first in zip(self._seqs(), self.first_seqs, strict=True)]

    def close(self):
        with self.process, self.sock:
            self.process.kill()


class Soak(contextlib.ExitStack):
    def __init__(self, io, seed):
        super().__init__()
        self.counts, self._io, self._random = collections.Counter(), io, random.Random(seed)

    def set_up(self):
        self._folder = folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        (folder / "pattern").write_bytes(self._random.randbytes(8192))
        self._commands = [
            [sys.executable, HERE / "check_nats_py.py"],
            [build_go(HERE / "check_nats_go.go", folder)],
            [build_c(HERE / "check_nats_c.c", folder)],
        ]
        self._link = link = self.enter_context(Link())
        for host, device in (link.near, "near0"), (link.far, "far0"):
            for network in "10.77.0.0/25", "fd77::/65":  # Each loss would cost 200 ms.
                host.run(f"ip route add {network} dev {device} rto_min 10ms")
        with link.far.entered():
            Path("/proc/sys/net/ipv4/tcp_rmem").write_text("4096 65536 65536")
        write_config(folder / "broker.conf", {})
        flags = f"--offload tc --cut-through --workers 2 --io {self._io}".split()
        link.serve(*flags, "-c", str(folder / "broker.conf"))

    def run_round(self, index, messages):
        """Rounds take turns with IPv4 and IPv6, and with unfinished and finished checksums."""
        link, stop = self._link, self._folder / "stop"
        link.far.run(f"ethtool -K far0 tx {'off' if index % 4 > 1 else 'on'}")
        stop.unlink(missing_ok=True)
        with contextlib.ExitStack() as stack:
            clients = self._start_clients(stack, BROKER_6 if index % 2 else BROKER, messages)
            wire = stack.enter_context(FaultyWire(link, SPOILED_ONE_IN, self._random.random()))
            faults = [self._reload, self._switch_mode, self._freeze_broker, self._freeze_client]
            for fault in itertools.cycle(faults):
                checked = sum(client.checked for client in clients)
                if checked >= messages and self.counts["zero windows"]:
                    break
                self._await_checked(clients, checked + min(messages // 8, 25_000))
                fault(clients)
            stop.touch()
            self._finish(clients)
        self.counts += {f"packets {fault}": count for fault, count in wire.counts.items()}

    def _start_clients(self, stack, host, messages):
        link, clients, cpus = self._link, [], sorted(os.sched_getaffinity(0))
        with link.far.entered():
            sockets = sequence_numbers.connections_about_to_wrap(
                (host, link.daemon.port), messages // 20, min(8 * messages, 1 << 20)
            )
            for index, sock in enumerate(itertools.islice(sockets, CLIENTS)):
                clients.append(Client(self._commands[index % 3], sock, index, self._folder))
                stack.callback(clients[-1].close)
                os.sched_setaffinity(clients[-1].process.pid, [cpus[index % len(cpus)]])
        for client in clients:
            assert client.process.stdout.readline() == b"ready\n"
        link.settle()
        for client in clients:
            client.start()
        return clients

    def _watch(self, clients):
        """Fails if a client has failed or is stuck, and otherwise waits a moment."""
        for client in clients:
            assert not client.process.poll(), f"{client.process.args}:\n{self._link.daemon.log}"
        slowest = min(clients, key=lambda client: client.moved_at)
        if time.monotonic() > slowest.moved_at + STALL_TIMEOUT_S:
            ends = [host.run("ss -tinom") for host in (self._link.far, self._link.near)]
            stuck = f"{slowest.process.args} is stuck on {slowest.sock}"
            raise AssertionError("\n".join([stuck, *ends]))
        time.sleep(0.02)

    def _await_checked(self, clients, count):
        while sum(client.checked for client in clients) < count:
            self._watch(clients)

    def _finish(self, clients):
        while not all(client.totals for client in clients):
            self._watch([client for client in clients if not client.totals])
        wraps = [client.finish() for client in clients]
        published = sum(client.totals[0] for client in clients)
        assert [client.totals[1] for client in clients] == [2 * published] * CLIENTS
        self.counts += {
            "messages published": published,
            "messages checked": sum(client.checked for client in clients),
            "PONGs checked": sum(client.turns for client in clients),
            "UNSUBs": sum((client.turns + 2) // 4 for client in clients if client.churns),
            "wraps towards the broker": sum(towards for towards, _ in wraps),
            "wraps from the broker": sum(away for _, away in wraps),
        }

    def _reload(self, _):
        self.counts["reloads"] += 1
        config = {"max_payload": self._random.randrange(4096, 1 << 20)}
        assert reload(self._link.daemon, self._folder / "broker.conf", config) is None

    def _switch_mode(self, _):
        self.counts["mode switches"] += 2
        away = self._random.choice([("off", None), ("tc", False), ("filter", None)])
        for mode, cut_through in away, (self._random.choice(["tc", "full"]), True):
            self._link.control.set_offload(mode, cut_through=cut_through, detach=True)
            time.sleep(self._random.uniform(0, 0.05))

    def _freeze_broker(self, _):
        self.counts["broker freezes"] += 1
        with self._link.frozen():
            time.sleep(self._random.uniform(0.01, 0.2))

    def _freeze_client(self, clients):
        """Until its window has shut. If it runs out of memory first, it only drops segments."""
        process, deadline = self._random.choice(clients).process, time.monotonic() + 0.5
        before = count_zero_windows(process)
        process.send_signal(signal.SIGSTOP)
        while count_zero_windows(process) == before and time.monotonic() < deadline:
            time.sleep(0.02)
        time.sleep(0.02)
        process.send_signal(signal.SIGCONT)
        self.counts["client freezes"] += 1
        self.counts["zero windows"] += count_zero_windows(process) - before

    def report(self):
        early = self._link.control.status()["kernel"]["cut_through"]
        fallbacks = {reason: count for reason, count in early["fallbacks"].items() if count}
        served = {"PUBs cut through": early["messages_in"], "MSGs cut through": early["deliveries"]}
        return dict(sorted(self.counts.items())) | served | {"fallbacks": fallbacks}


def soak(messages, io="uring", seed=0, round_messages=ROUND_MESSAGES, on_round=lambda _: None):
    """Goes on until the clients have checked so many messages. Returns the counts."""
    with Soak(io, seed) as running:
        running.set_up()
        for index in itertools.count():
            running.run_round(index, round_messages)
            if running.counts["messages checked"] >= messages:
                break
            on_round(running.report())
        return running.report()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("messages", type=int)
    parser.add_argument("--io", default="uring")
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    size = min(flags.messages, ROUND_MESSAGES)
    counts = soak(flags.messages, flags.io, flags.seed, size, lambda now: print(now, flush=True))
    print(json.dumps(counts, indent=2))
