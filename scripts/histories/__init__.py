"""Random histories of a toy project on the real engine, each compared with a clean build."""
