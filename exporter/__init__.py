"""Publishes the diagnosis as metrics and a status page. It never writes to either cluster."""
