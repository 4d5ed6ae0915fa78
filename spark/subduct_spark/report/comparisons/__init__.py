"""The report's sections that each make one comparison, and do not depend on one another.

They compare with other servers (`peers`), with Subduct's default variant (`ablation`), along a
sweep (`crossovers`) and with an older store (`changes`).
"""
