"""The command line. Each command is a function from its arguments to an exit status.

Start at ``main``, whose table names each command's module.
"""
