"""Every use of a private name of torch or ExecuTorch, each with its reason.

The names are bound at import, so tests/unit/test_architecture.py fails as soon as one moves.
"""
