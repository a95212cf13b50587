"""The stored formats: what replicas and `ghostctl` remember together, and the page may read."""
