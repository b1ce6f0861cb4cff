"""All that leans on private parts of PyTorch, for speed. Everything runs without this folder."""
