"""A fake Hugging Face hub, from which the real `huggingface_hub` can download.

It is installed as `standin_hub` on the depot, the lab host that also serves the Docker registry.
"""
