"""Copies of the BPF source, for a test to edit."""

from subduct_kernel.loader.source import Source


def copy_of_source(folder):
    Source.shipped().write(folder)
    return folder


def edit(path, old, new):
    """Replaces the only place that has `old`, and returns the number of its line."""
    before, after = path.read_text().split(old)
    path.write_text(before + new + after)
    return before.count("\n") + 1
