"""Builds the dashboards in dashboards/. Nothing here runs in production."""
