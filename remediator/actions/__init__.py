"""What acts: one module per action, all of the shape in `action.py`, and their writes."""
