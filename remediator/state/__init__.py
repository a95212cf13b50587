"""What outlives a process, in Kubernetes: the ledger, the Lease and the fences."""
