"""This package has one module for each kind of network, and a registry of them.

A module holds the network's weights, its forward pass and its default options. To add
one, subclass `base.Architecture`, and list the class in `registry.ARCHITECTURES`.

An architecture must be importable without JAX. A short forward pass imports JAX inside
its function, as in `module.py`. A long one lies in the file `forward.py` of its own
folder.
"""
