"""Groups a bench's cases into sweeps, along any of a plan's numeric keys."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import fields
from typing import NamedTuple

from subduct_spark.model.metrics import MAIN_METRICS
from subduct_spark.model.results import Bench, Case, Load
from subduct_spark.store.schema import VARIANT_AXES, WORKLOAD_AXES, Workload
from subduct_spark.transforms.runs import SETUP

AXES = (*WORKLOAD_AXES, *VARIANT_AXES)
# Any other key is called by its own name.
_AXIS_WORDS = {"fanout": "fan-out", "payload_bytes": "payload size", "skew": "Zipf skew"}


class Sweep(NamedTuple):
    """Loads that differ in nothing but the `axes`. For a variant's key, it is their cases."""

    axes: tuple[str, ...]
    loads: list[Load]

    def place(self, load: Load, case: Case) -> tuple[float, ...]:
        return tuple(getattr(case if axis in VARIANT_AXES else load, axis) for axis in self.axes)

    def series(self, case: Case) -> Hashable:
        """What the cases of one line have in common. A plan names each value's variant anew."""
        if swept := set(self.axes) & set(VARIANT_AXES):
            return tuple(getattr(case, key) for key in SETUP if key not in {"variant", *swept})
        return case.setup_id


def axis_word(axis: str) -> str:
    return _AXIS_WORDS.get(axis, axis.removesuffix("_ns").replace("_", " "))


def sweeps(bench: Bench, *axes: str) -> list[Sweep]:
    """Those in which each of these keys has several values."""
    if unknown := [axis for axis in axes if axis not in AXES]:
        raise ValueError(f"{unknown[0]} is no numeric key of a plan; they are {', '.join(AXES)}")
    found = (Sweep(axes, loads) for loads in _alike_but_for(bench, *axes))
    return [sweep for sweep in found if all(_varies(sweep, axis) for axis in axes)]


def all_sweeps(bench: Bench, dimensions: int) -> Iterator[Sweep]:
    swept = [axis for axis in AXES if sweeps(bench, axis)]
    for axes in itertools.combinations(swept, dimensions):
        yield from sweeps(bench, *axes)


def _alike_but_for(bench: Bench, *axes: str) -> list[list[Load]]:
    """The loads in groups, each of which has all other settings in common."""
    groups = defaultdict(list)
    for load in bench.loads:
        derived = _derived_keys(load, (x for x in bench.loads if x.workload == load.workload))
        if load.kind in MAIN_METRICS and not derived & set(axes):
            fixed = (key.name for key in fields(Workload) if key.name not in {*axes, *derived})
            has_axes = tuple(getattr(load, axis, 0) is None for axis in axes)
            groups[*(getattr(load, name) for name in fixed), has_axes].append(load)
    return list(groups.values())


def _derived_keys(load: Load, workload: Iterable[Load]) -> set[str]:
    """The keys that the laboratory derives from others, as in `transforms.crossovers`."""
    derived = {
        "rate": load.kind == "replay",
        "publishers": load.mesh is not None,
        "subjects": all(x.subjects == (x.mesh or x.prefixes) for x in workload),
    }
    return {key for key in derived if derived[key]}


def _varies(sweep: Sweep, axis: str) -> bool:
    if axis in WORKLOAD_AXES:
        return len({getattr(load, axis) for load in sweep.loads}) > 1
    values = defaultdict(set)
    for case in (case for load in sweep.loads for case in load.cases):
        values[sweep.series(case)].add(getattr(case, axis))
    return any(len(each - {None}) > 1 for each in values.values())
