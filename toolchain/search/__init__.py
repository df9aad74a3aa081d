"""What `tune`, `shrink` and `diagnose` try next."""
