"""The control plane's side of cut-through, whose programs are in bpf/cut_through. Start at
``streams``, which gives each TCP connection its slot."""
