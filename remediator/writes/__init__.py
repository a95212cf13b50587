"""The writes that the actions are made of."""
