"""The kinds of model file. Each is a `ModelSource`: it lists its cases, and makes one of them ready to export."""
