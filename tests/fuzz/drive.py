"""Hands one target to libFuzzer. `run` starts it, with the sanitizers' runtime loaded."""

import functools
import os
import re
import sys
from pathlib import Path
from random import Random

import atheris

from fuzz import targets

PYTHON_PARSERS = (
    "subduct.client.protocol.creds",
    "subduct.client.protocol.operations",
    "subduct.config.",
    "subduct.frame",
    "subduct.jwt.",
    "subduct.nkeys",
    "subduct.server.auth.distinguished_names",
    "subduct.server.auth.jwt_users",
    "subduct.server.base.protocol",
    "subduct.server.clients.connect",
    "subduct.server.cluster.node",
    "subduct.server.net.websocket_upgrade",
    "subduct.server.system.requests",
    "subduct_spark.hlog.",
)


def instrument_parsers():
    """Only those: a branch of the harness is no progress, and to count it is slow."""
    for name, module in list(sys.modules.items()):
        if name.startswith(PYTHON_PARSERS):
            classes = [each for each in vars(module).values() if isinstance(each, type)]
            for owner in module, *classes:
                for member in vars(owner).values():
                    function = getattr(member, "__func__", getattr(member, "fget", member))
                    code = getattr(function, "__code__", None)
                    if code and code.co_filename == module.__file__:
                        atheris.instrument_func(function)


def mutate(target, data, max_bytes, seed):
    """Most changes of a byte end the parse, so half of the time a whole phrase goes in."""
    random = Random(seed)
    if random.random() < 0.5:
        return atheris.Mutate(data, max_bytes)
    places = [found.end() for found in re.finditer(target.BETWEEN_PHRASES, data)]
    at = random.choice([*places, len(data)])
    return (data[:at] + target.generate(random) + data[at:])[:max_bytes]


def prepare(name, folder):
    """Returns libFuzzer's arguments. The corpus stays, so that the next run goes on from it."""
    corpus, dictionary = folder / "corpus", folder / "dictionary"
    corpus.mkdir(parents=True, exist_ok=True)
    for label, data in targets.known_inputs(name).items():
        (corpus / label).write_bytes(data)
    words = ("".join(f"\\x{byte:02x}" for byte in word) for word in targets.load(name).WORDS)
    dictionary.write_text("".join(f'"{word}"\n' for word in words))
    return [str(corpus), f"-dict={dictionary}", f"-artifact_prefix={folder}/", "-max_len=2048"]


def main(name, folder, task):
    del os.environ["LD_PRELOAD"]  # The symbolizer, a child, could not load the mutator.
    target = targets.load(name)
    instrument_parsers()
    arguments = prepare(name, Path(folder)) if task.startswith("-") else []
    arguments += [task, "-timeout=25", "-len_control=20", "-print_final_stats=1"]
    mutator = functools.partial(mutate, target)
    atheris.Setup([name, *arguments], target.check, custom_mutator=mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
