"""The figures as JSON, a Markdown table and plots."""
