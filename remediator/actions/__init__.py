"""One module for each action, all of the shape in `remediator/action.py`."""
