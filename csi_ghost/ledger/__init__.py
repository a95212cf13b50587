"""What the replicas and `ghostctl` remember together, and the page may read."""
