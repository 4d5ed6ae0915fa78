"""The result store's format, and the code that validates and writes its files.

Start with `schema`. `subduct_spark.read` turns a store into DataFrames with these parts.
"""
