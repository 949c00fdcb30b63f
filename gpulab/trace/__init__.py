"""What the GPU and the host did during one call."""
