"""The adapter for Hugging Face models. Nothing else imports transformers."""
