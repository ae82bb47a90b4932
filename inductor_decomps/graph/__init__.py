"""What the families' graph passes share."""
