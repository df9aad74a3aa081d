"""What a verb asks for. Each goal is a file, verbs.py lists them, and main.py runs them over one scheduler."""
