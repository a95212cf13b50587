"""What receives: alerts become requests. Nothing here decides or acts."""
