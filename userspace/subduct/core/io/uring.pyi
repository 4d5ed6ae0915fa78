from subduct.core.control.worker import Worker

class UringWorker(Worker):
    """Raises OSError where the kernel forbids io_uring, or is older than 6.1."""
