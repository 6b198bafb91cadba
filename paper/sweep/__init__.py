"""Running cells, and keeping what they measure."""
