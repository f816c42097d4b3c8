"""The one error of this package's own."""


class KernelError(RuntimeError):
    """No kernels run on a device, or those that do give wrong results. The message is one line for the user."""
