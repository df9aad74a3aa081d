"""What people and their scripts read: the terminal, JSON, pages, diffs and traces."""
