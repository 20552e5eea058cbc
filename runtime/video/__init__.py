"""Videos, cameras and network streams, as iterables of images."""
