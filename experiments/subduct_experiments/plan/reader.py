"""Finds and reads a plan file, and refuses a plan that cannot run."""

import dataclasses
import json
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from subduct_experiments.plan.checks import check_workload
from subduct_experiments.plan.hosts import LINK_KEYS, MAX_CPU, Hosts, read_hosts
from subduct_experiments.plan.runs import Plan
from subduct_experiments.plan.table import PlanError, Table
from subduct_experiments.plan.traffic import complete
from subduct_experiments.plan.variant import Variant, read_variants
from subduct_experiments.plan.workload import (
    KEYS_BY_FIELD,
    MAX_SUBJECTS,
    Workload,
    read_kind,
    read_workload,
)

VERSION = 1
MAX_RUNS = 100_000
BARE_AMOUNT = re.compile(r"[=,\[]\s*([\d.]+ ?(?!e\d)[^\W\d_]+(?:/s)?|[\d.]+ ?%)")


def find_plan(path: Path) -> Path:
    """Takes a name such as ``demo`` for a shipped plan's, unless a file has that name."""
    if path.suffix or path.is_file() or path.is_absolute():
        return path
    package = Path(__file__).parents[1]
    folder = package / "plans" if (package / "plans").is_dir() else package.parent / "plans"
    plans = {each.relative_to(folder).with_suffix(""): each for each in folder.rglob("*.toml")}
    if path not in plans:
        names = ", ".join(sorted(map(str, plans)))
        raise PlanError(f"{path} is neither a file nor one of the shipped plans: {names}")
    return plans[path]


def read_plan(path: Path, defaults: Mapping[str, object] | None = None) -> Plan:
    """``defaults`` are keys for the top of a plan that lacks them.

    They are added to its text, which is stored with each run and tells which bench to resume.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
        values = tomllib.loads(text)
        added = {key: value for key, value in (defaults or {}).items() if key not in values}
        lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in added.items())
        return parse_plan(added | values, lines + text, path.stem, path.parent)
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
    if char := re.search(r"[^\x00-\x7f]", line.partition("#")[0]):
        return f": the line has a {unicodedata.name(char[0], 'strange character')}: type it anew"
    bare = BARE_AMOUNT.search(line)
    return f': an amount with a unit needs quotes, as in "{bare[1]}"' if bare else ""


def parse_plan(values: dict[str, Any], text: str, default_name: str, folder: Path = Path()) -> Plan:
    """Relative paths in the plan start at ``folder``."""
    table = Table(values, folder=folder)
    if "version" not in table:
        raise table.error("version", f"missing; start the plan with `version = {VERSION}`")
    if table.integer("version", 1, 999) != VERSION:
        raise table.error("version", f"this release reads version {VERSION}: upgrade Subduct")
    table.allow_only(
        "version", "name", "repeats", *LINK_KEYS, "pinning", "hosts", "variants", "workloads"
    )
    by_name, hosts = _variants_by_name(table), read_hosts(table)
    if hosts.clients:
        table.forbid("pinning", "these are other machines: give each of the hosts its cpus")
    workloads = tuple(
        workload
        for name, each in table.named_tables("workloads").items()
        for workload in _workloads(name, each, by_name, hosts)
    )
    if not hosts.bridged and any(workload.loss is not None for workload in workloads):
        hosts = dataclasses.replace(hosts, bridged=1)
    repeats = table.integer("repeats", 1, 1000, default=1)
    runs = repeats * sum(len(each.variants) * len(each.fanouts) for each in workloads)
    if runs > MAX_RUNS:
        raise table.error("workloads", f"{runs:,} runs, where {MAX_RUNS:,} is the most: sweep less")
    name = table.text("name", default_name)
    return Plan(name, text, repeats, workloads, *_pinning(table.table("pinning")), hosts)


def _variants_by_name(table: Table) -> dict[str, list[Variant]]:
    """Returns each variant under its own name, and all of a table's under the table's name."""
    tables = table.named_tables("variants")
    by_name = {name: read_variants(name, each) for name, each in tables.items()}
    for name in tables:
        for variant in by_name[name]:
            if variant.name != name and by_name.setdefault(variant.name, [variant]) != [variant]:
                raise table.error(
                    f"variants.{name}", f"it makes {variant.name!r}, a name in use: rename one"
                )
    return by_name


def _workloads(
    name: str, table: Table, by_name: dict[str, list[Variant]], hosts: Hosts
) -> list[Workload]:
    """Returns one workload for each combination of the table's lists."""
    kind = read_kind(table)
    chosen = (variant for each in table.choices("variants", by_name) for variant in by_name[each])
    variants = tuple(dict.fromkeys(chosen))
    workloads: list[Workload] = []
    seen = set()
    max_subjects = max(table.integers("subjects", 1, MAX_SUBJECTS)) if "subjects" in table else 1
    # The batch varies fastest, so that workloads which differ only in their batch are neighbours.
    swept = [key.name for key in KEYS_BY_FIELD.values() if key.label and key.name != "batch"]
    for chosen_values, each in table.sweep([*swept, "batch"]):
        workload = complete(each, read_workload(name, kind, each, variants), max_subjects)
        if workload in seen:
            raise table.error(
                ", ".join(chosen_values), "an amount is listed twice, in two spellings"
            )
        seen.add(workload)
        check_workload(each, workload, hosts)
        if workloads and dataclasses.replace(workloads[-1], variants=variants, batch=1) == (
            dataclasses.replace(workload, batch=1)
        ):
            # TCP ignores the batch, so the previous workload has already measured the TCP variants.
            framed = tuple(variant for variant in variants if variant.transport == "datagram")
            workload = dataclasses.replace(workload, variants=framed)
        workloads.append(workload)
    return workloads


def _pinning(table: Table) -> tuple[int | None, tuple[int, ...] | None]:
    table.allow_only("generator", "broker")
    generator = table.integer("generator", 0, MAX_CPU) if "generator" in table else None
    broker = table.integers("broker", 0, MAX_CPU) if "broker" in table else None
    if broker and generator in broker:
        raise table.error("broker", "the generator spins, and cannot share its CPU")
    return generator, broker
