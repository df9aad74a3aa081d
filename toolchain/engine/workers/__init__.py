"""Runs actions on this machine, in children of fork servers."""
