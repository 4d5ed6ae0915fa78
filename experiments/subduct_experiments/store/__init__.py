"""Writes the result store: Parquet tables, and exports in HdrHistogram's formats.

``writer`` has the schemas. Which value goes into which column is decided in ``runner.records``.
"""
