"""``subduct serve``: loads the configuration and runs the daemon, or checks or signals one."""

import sys
from pathlib import Path

from subduct import __version__
from subduct.config import flags
from subduct.config.flags import CommandLine, UsageError, parse_command_line
from subduct.config.keys import tls
from subduct.config.settings import Settings
from subduct.config.syntax import values
from subduct.errors import SubductError


def serve(argv: list[str]) -> int:
    """Run the broker."""
    try:
        line = parse_command_line(argv)
    except UsageError as error:
        print(f"subduct serve: {error}", file=sys.stderr)
        return 2
    if line.commands.get("version"):
        print(f"subduct {__version__}")
    elif line.commands.get("help"):
        from subduct.cli.offload import MODES_HELP

        print(flags.usage(MODES_HELP))
    elif line.commands.get("help_tls"):
        print("cipher_suites:", *tls.CIPHER_SUITES, sep="\n  ")
        print("curve_preferences:", *tls.CURVES, sep="\n  ")
    elif "signal" in line.commands:
        from subduct.server.signals import send_signal

        control = line.settings.get("subduct.control")
        send_signal(line.commands["signal"], values.path(control) if control else None)
    else:
        return _check_or_run(line)
    return 0


def _check_or_run(line: CommandLine) -> int:
    from subduct.config.checks import check_start
    from subduct.config.load import load

    name, only_checks = line.commands.get("config"), line.commands.get("check")
    if only_checks and not name:
        raise SubductError("-t checks a configuration file: give -c FILE")
    file = Path(name) if name else None
    settings, warnings = load(file, line.settings)
    for warning in warnings:
        print(f"subduct serve: warning: {warning.text}", file=sys.stderr)
    check_start(settings)
    if only_checks:
        if any(warning.fails_check for warning in warnings):
            return 1
        print(f"subduct: configuration file {name} is valid", file=sys.stderr)
        return 0
    from subduct.server import daemon
    from subduct.server.base.logs import log

    def reload() -> Settings:
        if file and (file.is_fifo() or file.is_char_device()):
            # It would now be empty, and so drop every login.
            raise SubductError(f"cannot read {file} again: it is not a regular file")
        loaded = load(file, line.settings)
        for warning in loaded.warnings:
            log.warning("%s", warning.text)
        return loaded.settings

    logs = settings.logging
    is_log_elsewhere = logs.file or logs.syslog or logs.remote_syslog  # Than on standard error.
    unlogged = [warning.text for warning in warnings] if is_log_elsewhere else []
    daemon.run(settings, reload if file else None, unlogged)
    return 0
