"""What the analysis needs from its surroundings: Java, signals and Hadoop's file systems.

Nothing here knows about results. `subduct_spark.session` starts Spark with these parts.
"""
