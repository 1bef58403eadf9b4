"""A report as one HTML file, with no script and no link to any other."""
