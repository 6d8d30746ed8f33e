"""Build, test and publish TensorFlow images in which the GPU really works. `builder.api` is the Python API."""
