"""The cache that a team shares: a folder, or a server that speaks Bazel's HTTP cache protocol."""
