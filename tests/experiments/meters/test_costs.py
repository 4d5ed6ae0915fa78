import os
from types import SimpleNamespace

from subduct_experiments.lab import Lab
from subduct_experiments.meters import costs


def test_a_run_stores_the_time_stolen_between_its_first_and_last_reading(tmp_path, monkeypatch):
    steal_ticks = [1000]

    def proc_stat():
        steal_ticks.append(steal_ticks[-1] + 7)
        return f"cpu 1 2 3 4 5 6 8 {steal_ticks[-1]} 9 10\ncpu0\n"

    monkeypatch.setattr(costs, "Path", lambda _: SimpleNamespace(read_text=proc_stat))
    workload = {"kind": "fixed_rate", "payload_bytes": 16, "rate": 1000, "duration": "10ms"}
    with Lab(tmp_path) as lab:
        run = lab.measure({"broker": "none"}, workload).columns
    tick_ns = 10**9 // os.sysconf("SC_CLK_TCK")
    assert run["steal_ns"] == (steal_ticks[-1] - steal_ticks[1]) * tick_ns > 0
