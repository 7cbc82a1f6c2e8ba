"""Load what is under test."""
