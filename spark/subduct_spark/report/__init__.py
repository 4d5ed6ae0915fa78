"""Shows the results: as text in a terminal, and as one HTML file with its figures and tables.

Start with `terminal` or `page`, which put the parts in order. The modules that they call return
Tables of text cells and plain sentences, so that both outputs say the same.
"""
