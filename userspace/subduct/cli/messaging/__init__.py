"""`subduct pub`, `sub`, `request` and `reply`. Start at ``arguments``, then read ``commands``."""
