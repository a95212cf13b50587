"""The survey, the looks and the wait: they make the cases. Nothing here writes."""
