"""The mathematics of networks, as plain functions of tensors."""
