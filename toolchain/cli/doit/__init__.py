"""What adapts our goals to doit: its tasks, options and variables. loader.py and run.py, one folder up, use it."""
