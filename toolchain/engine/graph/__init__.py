"""Steps, the tasks that show them in the build folder, and the scheduler that builds both."""
