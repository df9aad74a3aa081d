"""The checks. Each takes the evidence and yields what is wrong with it. NumPy alone; no torch."""
