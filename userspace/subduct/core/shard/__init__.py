"""What one worker owns: its connections, with their output, backlog and permissions.

state.pxd lists every part of that state, and the module that is in charge of it.
"""
