"""lowerit's face: doit's loader and commands, the `lowerit` command, and what generated pytest files call."""
