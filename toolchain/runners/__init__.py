"""Ways to execute a .pte. Each module has a `run(request) -> Run`, and is keyed into `execute` only when chosen."""
