"""Imports HdrHistogram's interval logs, as its Java, Go, C and Python libraries write them.

Start with `importer`, which adds them to a result store.
"""
