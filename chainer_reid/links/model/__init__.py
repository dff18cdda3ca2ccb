"""Networks, and the layers and weights that they are built from."""
