"""Plugins and their hooks, and the backends, devices and ops that they supply.

hooks, plugins     the interface, and finding the plugins that implement it
backend, devices   what a backend gives the core, and from a device's name to the device
lookup             finding an op by its name
types              an array's shape, dtype and layout, with no values
"""
