"""What runs on a host, in whatever Python it has: standard library only."""
