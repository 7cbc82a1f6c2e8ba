"""Process isolation and transport."""
