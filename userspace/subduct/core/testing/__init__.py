"""Ways into the core that only the tests and the laboratory use. The daemon imports none."""
