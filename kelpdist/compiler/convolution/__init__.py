"""What the compiler knows of convolutions: their methods and costs, and how to divide them."""
