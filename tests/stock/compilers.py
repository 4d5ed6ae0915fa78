"""Builds a program that uses nats.c or nats.go, as Debian packages them."""

import os
import subprocess


def build_c(source, folder):
    program = folder / source.stem
    subprocess.run(["gcc", "-Wall", "-o", program, source, "-lnats"], check=True)
    return program


def build_go(source, folder):
    program = folder / source.stem
    environment = os.environ | {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode"}
    command = ["go", "build", "-ldflags=-s -w", "-o", program, source]
    subprocess.run(command, env=environment, check=True)
    return program
