"""Reports as text, HTML, Markdown and JUnit."""
