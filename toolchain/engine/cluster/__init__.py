"""Runs actions on the workers of a Dask cluster. Their files travel in Dask's messages, so no disk is shared."""
