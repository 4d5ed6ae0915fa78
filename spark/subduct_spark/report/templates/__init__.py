"""The Jinja templates and the style sheet of report.html. Start with page.html."""
