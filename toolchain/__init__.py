"""lowerit: PyTorch models to Arm targets, with every stage cached."""
