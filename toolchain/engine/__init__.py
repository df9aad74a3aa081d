"""Cached actions and the processes that run them. Knows nothing of machine learning.

Correctness, stated once: after any history of edits, kills and damage to the cache, building a step leaves the
files that building it from an empty cache would.
"""
