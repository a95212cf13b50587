"""The Proxmox adapter: typed reads, and errors that keep the server's words."""
