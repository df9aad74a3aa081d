"""Calling Vela, examining what it made, and reading its cost."""
