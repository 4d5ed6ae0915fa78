"""bcc for the laboratory's own BPF programs, set up as it is for the broker's."""

from subduct_kernel.errors import KernelError
from subduct_kernel.loader.toolchain import compile_program, import_bcc

__all__ = ["KernelError", "compile_program", "import_bcc"]
