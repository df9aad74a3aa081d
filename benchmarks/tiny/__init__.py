"""MLPerf Tiny's six networks: as .tflite through Vela, and as PyTorch through lowerit."""
