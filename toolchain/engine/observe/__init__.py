"""Records what a user's code reads while it runs, and checks later whether that has changed."""
