"""What people and pytest call: doit's loader and commands, the `lowerit` command, and the API of the wrappers."""
