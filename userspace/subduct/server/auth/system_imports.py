"""The requests by which any account asks the system account about itself."""

import re

from subduct.config.settings import Settings
from subduct.core.policy import GLOBAL_ACCOUNT, ServiceImport

RESPONSE_TIMEOUT_S = 30


def serves_system_account(settings: Settings) -> bool:
    """A broker with the global account alone does without, so that it pays nothing for it."""
    has_accounts = any(each.name != GLOBAL_ACCOUNT for each in settings.accounts)
    return has_accounts and settings.system_account is not None


def system_imports(account: str, system: str, server_id: str) -> tuple[ServiceImport, ...]:
    """The subject tells the system account who asks, so the name must be one ordinary token."""
    to_this_node = f"$SYS.REQ.SERVER.{server_id}.USER"
    user = ServiceImport(system, "$SYS.REQ.USER.INFO", to_this_node, names_client=True)
    if account == system or re.fullmatch(r"PING|[*>]|\$[0-9]+|\{\{.*|.*\..*", account):
        return (user,)
    own = f"$SYS.REQ.ACCOUNT.{account}"
    return user, *(
        ServiceImport(system, subject, f"{own}.{page}", "stream", RESPONSE_TIMEOUT_S)
        for subject, page in [
            ("$SYS.REQ.ACCOUNT.PING.CONNZ", "CONNZ"),
            ("$SYS.REQ.SERVER.PING.CONNZ", "CONNZ"),
            ("$SYS.REQ.ACCOUNT.PING.STATZ", "STATZ"),
        ]
    )
