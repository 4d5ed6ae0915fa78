"""The control plane's side of the compiled core. Commands go to the workers of the ``pool``, and
events come back through the ``dispatcher``. ``connection`` has what clients and routes share.
"""
