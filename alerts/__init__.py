"""Alert rules and Alertmanager routes. The Python here only derives one file from another."""
