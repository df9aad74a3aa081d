"""Changes to a TOSA graph that keep every integer, and spare Vela a form that it miscompiles.

table.py lists them, and search.py decides which of them a graph needs. Nothing here imports torch.
"""
