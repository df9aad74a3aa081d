"""Changes to a TOSA graph that keep every integer, and spare Vela a form that it miscompiles.

table.py lists them, and search.py decides which of them a graph needs. block_dependency.py alone changes the commands
that Vela made. Nothing here imports torch.
"""
