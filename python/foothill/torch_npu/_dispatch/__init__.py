"""What makes an annotated function an operator: its schema, checks and gradient."""
