"""TOSA graphs: reading and editing them, and the workarounds for faults of Vela."""
