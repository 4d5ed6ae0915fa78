"""Shows the results: as text in a terminal, and as one HTML file with its figures and tables.

Start with `terminal` or `page`, which put the parts in order. Both give the `answer`. The modules
that they call return Tables of text cells and Findings, so that both outputs say the same.
"""
