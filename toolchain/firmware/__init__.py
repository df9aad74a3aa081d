"""What `bundle` needs to know of a program, and how that is written in C."""
