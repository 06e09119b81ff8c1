"""The agent: everything that runs on a host. It is one zip archive, for Python 3.10 and its standard library.

Imports inside this package are relative, because the archive holds it without the rest of gaudi_fleet. The
`__init__.py` files import nothing, so that each command loads only the modules that it needs.
"""
