"""Stand-in for the Hugging Face hub, which the real `huggingface_hub` can use. On the depot: `standin_hub`."""
