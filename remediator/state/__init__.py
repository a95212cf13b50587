"""What remembers: the ledger in its ConfigMap, and the Lease."""
