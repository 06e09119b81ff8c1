"""Turns typed values into the contents of the files that go on hosts. It does all quoting, and decides nothing."""
