"""Racing whole programs."""
