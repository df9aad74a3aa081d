"""Turns models, cases and targets into tasks, and the outcomes of those into results. It never imports torch."""
