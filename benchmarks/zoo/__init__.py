"""Networks, layers and operators by other authors, built unchanged."""
