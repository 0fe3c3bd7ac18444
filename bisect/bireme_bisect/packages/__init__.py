"""Python environments: reading what they hold, and building our own with uv."""
