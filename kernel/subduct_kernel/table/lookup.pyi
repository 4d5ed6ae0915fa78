from subduct_kernel.table.match import Match
from subduct_kernel.table.trie import Table

def find(table: Table, subject: bytes, role: int = 0, account: int = 0) -> Match:
    """The subject has no empty token. With a role, its rules are matched too."""
