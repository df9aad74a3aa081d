"""Random programs of everyday PyTorch, taken through the whole pipeline."""
