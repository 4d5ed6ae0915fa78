"""Drives one of the programs, whose commands programs/README.md lists."""

import collections
import queue
import subprocess
import threading
from pathlib import Path
from typing import NamedTuple

TIMEOUT_S = 40


class Message(NamedTuple):
    subject: str
    payload: bytes
    trace: str = "-"


class InProcess:
    def __init__(self, command, settings):
        arguments = [f"{name}={value}" for name, value in settings.items()]
        self._process = subprocess.Popen(
            [*command, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._lines = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._collect, daemon=True)
        self._reader.start()

    def _collect(self):
        for line in self._process.stdout:
            self._lines.put(line.rstrip())
        self._lines.put(None)

    def write(self, line):
        print(line, file=self._process.stdin, flush=True)

    def read(self):
        try:
            return self._lines.get(timeout=TIMEOUT_S)
        except queue.Empty:
            return None

    def close(self):
        with self._process:
            self._process.kill()
            self._reader.join()


class InPage:
    def __init__(self, page, settings):
        given = {name: str(value) for name, value in settings.items()}
        if "seed_file" in given:
            given["seed"] = Path(given["seed_file"]).read_text()
        self._handle = page.evaluate_handle("settings => launch(settings)", given)

    def write(self, line):
        self._handle.evaluate("(program, line) => program.write(line)", line)

    def read(self):
        return self._handle.evaluate("(program, ms) => program.read(ms)", TIMEOUT_S * 1000)

    def close(self):
        self._handle.evaluate("program => program.close()")


class Remote:
    def __init__(self, program):
        self._program = program
        self._output = collections.defaultdict(collections.deque)

    def next(self, kind):
        """The rest of the next line that begins with this word."""
        while not self._output[kind]:
            line = self._program.read()
            assert line, f"no {kind!r} from the client, which said {dict(self._output)!r:.2000}"
            word, _, rest = line.partition(" ")
            self._output[word].append(rest)
        return self._output[kind].popleft()

    def do(self, *words):
        self._program.write(" ".join(words))
        self.next("done")

    def publish(self, subject, payload, *trace):
        self.do("pub", subject, f"x{payload.hex()}", *trace)

    def request(self, subject, payload):
        """The reply's bytes, or the text of an error."""
        self.do("request", subject, f"x{payload.hex()}")
        reply = self.next("reply")
        return bytes.fromhex(reply[1:]) if reply.startswith("x") else reply

    def receive(self):
        subject, payload, trace = self.next("msg").split(" ")
        return Message(subject, bytes.fromhex(payload[1:]), trace)
