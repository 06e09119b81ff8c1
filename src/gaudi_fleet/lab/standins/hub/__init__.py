"""A stand-in for the Hugging Face hub, which the real `huggingface_hub` can use.

On the depot this package is installed as `standin_hub`.
"""
