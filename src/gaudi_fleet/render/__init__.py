"""Typed values in, file contents out. All quoting lives here."""
