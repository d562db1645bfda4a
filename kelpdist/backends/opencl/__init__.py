"""The ``opencl`` back end. Importing this package, or ``devices``, does not load OpenCL."""
