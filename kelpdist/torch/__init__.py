"""PyTorch models on kelpdist's engine. PyTorch is imported only when one is used."""
