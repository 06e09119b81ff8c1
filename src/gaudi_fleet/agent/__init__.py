"""The host agent: one zipapp, the standard library only, Python 3.10.

Imports inside this package are relative, since the zipapp holds it without the rest of gaudi_fleet.
"""
