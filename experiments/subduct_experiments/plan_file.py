"""Reads a plan (docs/guides/experiments.md), and refuses one that cannot run."""

import dataclasses
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from subduct_experiments.plan import Plan, Variant
from subduct_experiments.plan_hosts import MAX_CPU, read_hosts
from subduct_experiments.plan_table import PlanError, Table
from subduct_experiments.plan_variant import read_variants
from subduct_experiments.plan_workload import read_workloads

VERSION = 1
MAX_RUNS = 100_000
BARE_AMOUNT = re.compile(r"[=,\[]\s*([\d.]+ ?(?!e\d)[^\W\d_]+(?:/s)?|[\d.]+ ?%)")


def find_plan(path: Path) -> Path:
    """A name such as ``demo`` or ``published/zen``, which no file has, is a shipped plan's."""
    if path.suffix or path.is_file() or path.is_absolute():
        return path
    package = Path(__file__).parent
    folder = package / "plans" if (package / "plans").is_dir() else package.parent / "plans"
    plans = {each.relative_to(folder).with_suffix(""): each for each in folder.rglob("*.toml")}
    if path not in plans:
        names = ", ".join(sorted(map(str, plans)))
        raise PlanError(f"{path} is neither a file nor one of the shipped plans: {names}")
    return plans[path]


def read_plan(path: Path) -> Plan:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return plan_of(tomllib.loads(text), text, path.stem)
    except OSError as error:
        raise PlanError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PlanError(f"{path} is not UTF-8, which TOML requires: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise PlanError(f"{path}: {error}{_hint(text, error)}") from None
    except PlanError as error:
        raise PlanError(f"{path}: {error}") from None


def _hint(text: str, error: tomllib.TOMLDecodeError) -> str:
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    if odd := re.search(r"[^\x00-\x7f]", line.partition("#")[0]):
        return f": the line has a {unicodedata.name(odd[0], 'strange character')}: type it anew"
    bare = BARE_AMOUNT.search(line)
    return f': an amount with a unit needs quotes, as in "{bare[1]}"' if bare else ""


def plan_of(values: dict[str, Any], text: str, default_name: str) -> Plan:
    table = Table(values)
    if "version" not in table:
        raise table.error("version", f"missing; start the plan with `version = {VERSION}`")
    if table.integer("version", 1, 999) != VERSION:
        raise table.error("version", f"this release reads version {VERSION}: upgrade Subduct")
    table.allow_only("version", "name", "repeats", "pinning", "hosts", "variants", "workloads")
    families, hosts = _families(table), read_hosts(table.table("hosts"))
    if hosts.clients:
        table.forbid("pinning", "these are other machines: give each of the hosts its cpus")
    workloads = tuple(
        workload
        for name, each in table.named_tables("workloads").items()
        for workload in read_workloads(name, each, families, hosts)
    )
    if not hosts.bridged and any(workload.loss is not None for workload in workloads):
        hosts = dataclasses.replace(hosts, bridged=1)
    repeats = table.integer("repeats", 1, 1000, default=1)
    runs = repeats * sum(len(each.variants) * len(each.fanouts) for each in workloads)
    if runs > MAX_RUNS:
        raise table.error("workloads", f"{runs:,} runs, where {MAX_RUNS:,} is the most: sweep less")
    name = table.text("name", default_name)
    return Plan(name, text, repeats, workloads, *_pinning(table.table("pinning")), hosts)


def _families(table: Table) -> dict[str, list[Variant]]:
    tables = table.named_tables("variants")
    families = {name: read_variants(name, each) for name, each in tables.items()}
    for name in tables:
        for variant in families[name]:
            if variant.name != name and families.setdefault(variant.name, [variant]) != [variant]:
                raise table.error(
                    f"variants.{name}", f"it makes {variant.name!r}, a name in use: rename one"
                )
    return families


def _pinning(table: Table) -> tuple[int | None, tuple[int, ...] | None]:
    table.allow_only("generator", "broker")
    generator = table.integer("generator", 0, MAX_CPU) if "generator" in table else None
    broker = table.integers("broker", 0, MAX_CPU) if "broker" in table else None
    if broker and generator in broker:
        raise table.error("broker", "the generator spins, and cannot share its CPU")
    return generator, broker
