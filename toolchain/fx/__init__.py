"""PyTorch graphs: saving, rewriting, quantizing, lowering and cutting them."""
