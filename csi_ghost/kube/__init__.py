"""The Kubernetes adapter: consistent, paged and time-limited calls, decoded by msgspec."""
