"""The benchmark and the soak. Both run the installed commands against loopback servers."""
