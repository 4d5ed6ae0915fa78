"""Reads what the core sent, strictly, and apart from the core's own parser."""

import collections
import re

from subduct.frame import Frame, Kind

WORD, NUMBER = rb"[^ \t\n]+", rb"(?:0|[1-9][0-9]*)"
SIZES = rb"(?(headers)(?P<header_size>%b) )(?P<size>%b)" % (NUMBER, NUMBER)
TO_CLIENT = re.compile(
    rb"(?:(?P<headers>H)?MSG (?P<subject>%b) (?P<sid>%b) (?:(?P<reply>%b) )?%b"
    rb"|PING|PONG|\+OK|-ERR '[^\r\n]+')\r\n" % (WORD, WORD, WORD, SIZES)
)
TO_ROUTE = re.compile(
    rb"(?:(?:R|(?P<headers>H))MSG [^ \t\n]+ (?P<subject>%b) (?P<sid>)"
    rb"(?P<reply>%b |(?:\+ %b|\|) (?:%b )+)?%b"
    rb"|RS\+ \S+ %b(?: %b %b)?|RS- \S+ %b(?: %b)?|PING|PONG|-ERR '[^\r\n]+')\r\n"
    % (WORD, WORD, WORD, WORD, SIZES, WORD, WORD, NUMBER, WORD, WORD)
)


class Transcript:
    """What one connection got. Order is promised only within each of these lists."""

    def __init__(self):
        self.lines = []
        self.interest = []
        self.messages = collections.defaultdict(list)

    def read_stream(self, data, *, is_route, may_be_cut):
        at, grammar = 0, TO_ROUTE if is_route else TO_CLIENT
        while at < len(data):
            line = grammar.match(data, at)
            if not line:
                assert may_be_cut and b"\n" not in data[at:], f"malformed: {data[at : at + 200]}"
                return
            at = line.end()
            if not line["size"]:
                (self.interest if line[0].startswith(b"RS") else self.lines).append(line[0])
                continue
            end = at + int(line["size"])
            if may_be_cut and end + 2 > len(data):
                return
            header_size = int(line["header_size"] or 0)
            assert data[end : end + 2] == b"\r\n", f"wrong size in {line[0]}"
            assert header_size <= end - at, f"wrong header size in {line[0]}"
            message = line["subject"], line["reply"], header_size, data[at:end]
            self.messages["stream", line["sid"]].append(message)
            at = end + 2

    def read_frame(self, data):
        frame = Frame.decode(data)
        assert frame.kind in (Kind.MSG, Kind.READY, Kind.PONG), frame
        if frame.kind == Kind.MSG:
            assert frame.key[:4] == bytes(4), f"a secret has been passed on: {frame}"
            assert frame.subject and frame.payloads, frame
            assert min(frame.subject + frame.reply) > 0x20, frame
            messages = ((frame.subject, frame.reply, 0, each) for each in frame.payloads)
            self.messages["frames", frame.sid] += messages
        else:
            self.lines.append(data)

    def summary(self):
        """A run's answers that nobody responds follow the run, so they are set apart."""
        messages = {key: sorted(each, key=is_no_responders) for key, each in self.messages.items()}
        return sorted(self.lines), sorted(self.interest), messages


def is_no_responders(message):
    return message[3] == b"NATS/1.0 503\r\n\r\n"
