"""`subduct kick`: closes a client's connection through the daemon's control socket."""

import argparse

from subduct.control import Control


def kick(argv: list[str]) -> int:
    """Close one client's connection to a running broker."""
    parser = argparse.ArgumentParser(
        "subduct kick",
        description=kick.__doc__,
        epilog="The client may connect again. To keep it out, remove its user and send SIGHUP.",
    )
    parser.add_argument("cid", type=int, help="as in `subduct top`, /connz and the log")
    parser.add_argument(
        "--control", metavar="PATH", help="the daemon's control socket (default: the only one)"
    )
    flags = parser.parse_args(argv)
    Control(flags.control).kick(flags.cid)
    print(f"kicked client {flags.cid}")
    return 0
