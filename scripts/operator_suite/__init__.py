"""Runs a sample of ExecuTorch's own operator tests, here and under plain pytest, and tabulates the results."""
