"""From results to findings, comparisons and gates."""
