"""Finds the layer at which two versions of a model first part."""
