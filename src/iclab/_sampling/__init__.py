"""Random prompts, token by token."""
