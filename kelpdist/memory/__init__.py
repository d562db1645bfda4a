"""The memory of variables: on the host, on devices, or in pages that a machine's ranks share."""
