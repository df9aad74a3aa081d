"""Plain data that every layer shares: cases, targets, recipes and results. Nothing here imports torch."""
