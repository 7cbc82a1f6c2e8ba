"""From failures to findings: grouping, shrinking, rule inference and the commit search."""
