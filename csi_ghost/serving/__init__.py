"""What the two services share: routes, limits on clients, TLS and the loop's thread."""
