"""Looks at a model layer by layer, for the stages `diagnose` and `cut`."""
