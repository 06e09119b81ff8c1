"""Registers the tool parser `llama4_lenient` with vLLM. Pass this file to `--tool-parser-plugin`.

It works only after apply_all.py has applied the llama4-tools-lenient patch.
"""

import importlib

from vllm.tool_parsers import ToolParserManager

# Importing a module that the fix repairs loads the fix, as a package of the second name.
importlib.import_module("vllm.parser.abstract_parser")
parser = importlib.import_module("fleet_fix_llama4_tools_lenient.parser")
parser.policy_from_environment()  # A wrong setting stops the server now, and does not fail each request.
ToolParserManager.register_module("llama4_lenient", module=parser.LenientParser)
