"""`subduct kick`."""

import subprocess
from contextlib import closing

import pytest

from harness.daemon import SUBDUCT
from harness.waiting import eventually
from harness.wire import Wire
from subduct.cli.kick import kick
from subduct.control import Control
from subduct.errors import SubductError


def test_kick_closes_one_client(serve):
    broker = serve("--workers", "2")
    with closing(Wire(broker)) as kicked, closing(Wire(broker)) as spared:
        cid = str(kicked.info["client_id"])
        arguments = [cid, "--control", str(broker.control)]
        assert subprocess.run([*SUBDUCT, "kick", *arguments]).returncode == 0
        assert (kicked.rest(), spared.ask()) == (b"", b"")
    control = Control(broker.control)
    (closed,) = eventually(lambda: control.page("connz", state="closed", cid=cid)["connections"])
    assert closed["reason"] == "Kicked"
    with pytest.raises(SubductError, match=f"no client has the cid {cid}"):
        kick(arguments)
