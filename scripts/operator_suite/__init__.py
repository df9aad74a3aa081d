"""Runs a sample of ExecuTorch's own operator tests, here and under plain pytest, and writes docs/operators.md."""
