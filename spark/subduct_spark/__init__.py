"""Analyses a result store in Spark, and writes the report.

`cli/job.py` shows the whole path: `read` a store, run the `pipeline` of `transforms`, collect the
`model`, and render the `plots` and the `report`. `traces` does the first two for a capture.
Notebooks import the top-level modules, `plots`, `transforms`, `report.key` and `report.published`,
so those paths and their names are public.
"""
