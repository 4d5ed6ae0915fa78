"""What two ordinary Python programs get through each client (docs/performance.md).

``__main__`` sets the scene and prints the table, and ``programs`` holds the programs.
"""
