"""Says what each link is, and so what a figure that was measured on it holds for."""

from collections.abc import Iterable

from subduct_spark.model.results import Bench

_SUMMARIES = {
    "nic": "Link nic is no hardware, but a virtual network in one machine that acts like a NIC.",
    "veth": "Link veth is a plain virtual network inside one machine, and a best case for offload.",
    "network": "Link network joins real machines, and its figures hold for their hardware.",
}
_CAVEATS = {
    "nic": "The link nic is a veth on which each host receives on its own CPU, as behind a NIC's "
    "interrupt. So the XDP and TC programs run on the broker's CPU, which has to be woken. There "
    "is no wire, driver or DMA, and the broker shares the machine with its clients.",
    "veth": "The link veth is the same-host case that containers have, and a best case for "
    "offload. The XDP and TC programs run inside the publisher's system call, so no CPU is woken, "
    "their time is billed to the publisher, and they slow it when it sends flat out. A veth is "
    "not a NIC, and these figures do not predict a real network.",
    "network": "The link network joins real machines. Its figures include their NICs, drivers and "
    "switches, and hold for that hardware.",
}


def link_caveats(*benches: Bench) -> list[str]:
    """One for each link that these benches were measured on."""
    return [caveat for link, caveat in _CAVEATS.items() if link in _used(benches)]


def link_summaries(bench: Bench) -> list[str]:
    return [summary for link, summary in _SUMMARIES.items() if link in _used([bench])]


def _used(benches: Iterable[Bench]) -> set[str]:
    cases = (case for bench in benches for load in bench.loads for case in load.cases)
    return {case.link_setup.partition(",")[0] for case in cases if case.link_setup}
