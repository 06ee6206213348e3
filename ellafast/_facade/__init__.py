"""What the public models share."""
