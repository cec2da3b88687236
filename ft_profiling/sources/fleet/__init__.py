"""Reading many jobs: finding their files, sorting those into families, and keeping results."""
