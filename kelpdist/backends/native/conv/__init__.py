"""The convolution methods: direct, Winograd and Fourier. Their C is in ``kernels/conv/``."""
