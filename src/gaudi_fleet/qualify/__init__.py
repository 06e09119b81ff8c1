"""`gaudi-fleet qualify`: runs acceptance checks on a vLLM engine, as the first thing to do on real Gaudi cards.

It writes a report that can be attached to a bug report.
"""
