"""ExecuTorch's Arm test files as models. A test's body runs, but its pipeline is read instead of run."""
