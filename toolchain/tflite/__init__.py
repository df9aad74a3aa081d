"""TensorFlow Lite files: reading them, and running them with TFLite's reference kernels and our simulator. No torch."""
