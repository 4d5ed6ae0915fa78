"""The tests of `subduct_spark`. They import `stores`, `reports` and `logs` from this package."""
