"""Release checklists."""
