"""The parts of quantizing: the quantizer's rules, and the changes to the float graph that a tuning asks for."""
