"""What decides: looks become cases, and guards hold them. Nothing here writes."""
