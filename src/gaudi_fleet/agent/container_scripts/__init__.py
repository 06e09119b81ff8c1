"""Scripts for an image's own Python, which gets them on its command line. Each stands alone."""
