"""The results as plain objects on the driver, with the names, units and colours that show them.

Start with `results`, which `collect` builds from the tidy tables. The other modules are shared by
the plots and the report, so that both write a value in the same way.
"""
