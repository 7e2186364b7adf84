"""From a Hugging Face id or folder to a configuration, tensors, a tokenizer and a chat template."""
