"""Serve LLMs on bare-metal Intel Gaudi 2 hosts."""
