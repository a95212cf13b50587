"""Reaches the API server that kubectl would reach, as the same user."""
