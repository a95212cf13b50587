"""`ghostctl demo`: the real services against the simulator, all on loopback."""
