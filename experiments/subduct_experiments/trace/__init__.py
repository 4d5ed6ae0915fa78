"""Recorded traffic: the trace format, its reader and its writer (docs/guides/capture.md)."""
