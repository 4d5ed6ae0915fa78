"""All that talks to the kernel. Start at ``programs``, which loads the BPF programs. Then ``maps``
writes the compiled table, ``attachments`` attaches the programs, and ``neighbours`` finds hops."""
