"""Stand-ins for Proxmox and Kubernetes, for the demo, the tests and the benchmarks."""
