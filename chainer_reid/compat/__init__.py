"""Makes Chainer 7.8.1 work with current Python, NumPy, setuptools, protobuf and h5py.

``hook`` registers an import finder, and ``patches`` changes the source of the incompatible modules
in memory. ``cudnn``, ``hdf5`` and ``requirements`` contain the code that patched modules call.
``required`` reports a missing Chainer.
"""
