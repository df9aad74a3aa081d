"""Reads what users write in a workspace: targets, settings, sweeps, baselines and templates."""
