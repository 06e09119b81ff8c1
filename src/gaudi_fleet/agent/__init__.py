"""The agent is gaudi-fleet's program on each host: its daemons, its systemd unit commands and what SSH calls run.

It is installed as one zip archive, and needs only Python 3.10 and its standard library.

Imports inside this package are relative, because the archive holds it without the rest of gaudi_fleet. The
`__init__.py` files import nothing, so that each command loads only the modules that it needs.
"""
