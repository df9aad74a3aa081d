"""Plain data that every layer shares: cases, targets, parameters and results. Nothing here imports torch."""
