"""What people and their scripts read: the terminal and last-run.json."""
