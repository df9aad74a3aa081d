"""Models, cases and targets to steps, and their outcomes to results. Never imports torch."""
