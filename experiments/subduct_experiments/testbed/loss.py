"""Drops packets on the bridge. A host's own netfilter would never see the offloaded ones."""

import subprocess

from subduct.errors import SubductError
from subduct_experiments.system.process import locate
from subduct_experiments.testbed.topology import Namespace

PARTS = 10**9
RULES = """
table bridge subduct
flush table bridge subduct
table bridge subduct {{
    chain loss {{
        type filter hook forward priority 0
        {rule}
    }}
}}
"""


def find_nft() -> str:
    if found := locate("nft"):
        return found
    raise SubductError("dropping packets needs nft: run `apt install nftables`")


def set_loss(switch: Namespace, share: float) -> None:
    """Drops this share of the IP packets that cross the bridge either way. ARP is not dropped."""
    rule = f"ether type ip numgen random mod {PARTS} < {round(share * PARTS)} drop" if share else ""
    with switch.entered():
        done = subprocess.run(
            [find_nft(), "-f", "-"],
            input=RULES.format(rule=rule),
            capture_output=True,
            text=True,
            check=False,
        )
    if done.returncode:
        reason = done.stderr.strip().partition("\n")[0]
        raise SubductError(f"cannot drop packets ({reason}): it needs nf_tables for bridges")
