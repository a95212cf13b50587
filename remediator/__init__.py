"""Re-confirms ghosts and detaches them. The only package that writes to Proxmox."""
