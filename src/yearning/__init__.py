"""PyTorch Lightning callbacks that tell you why your model falls short and what to do next."""

import lazy_loader

# The public names are in __init__.pyi. Each is loaded on first use, so that the command line answers without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
