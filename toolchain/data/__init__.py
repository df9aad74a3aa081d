"""Samples, labels and streams: read from the forms that people keep them in, and stored for the stages."""
