from monitoring.conftest import broker, shared  # noqa: F401
