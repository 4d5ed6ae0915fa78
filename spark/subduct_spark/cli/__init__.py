"""The commands `subduct analyze` and `subduct import`. `job` is the analysis from end to end."""

from subduct_spark.cli.commands import analyze, import_logs

__all__ = ["analyze", "import_logs"]
