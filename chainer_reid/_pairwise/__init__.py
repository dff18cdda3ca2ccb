"""Device-independent arithmetic of the losses, on top of a back end's distance matrices."""
