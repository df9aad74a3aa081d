"""Groups of targets that the operator models share."""

FLOAT = ("tosa-fp", "vgf-fp")
INT8 = ("tosa-int", "u55", "u65", "u85", "vgf-int")
A16W8 = ("tosa-a16w8", "u55-a16w8", "u85-a16w8")
