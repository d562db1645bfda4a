"""Sessions. The runtime caches the compiler's plans, allocates their memory and runs them."""
