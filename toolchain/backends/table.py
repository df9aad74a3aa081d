"""Every backend."""

from toolchain.backends import ethos_u, tosa, vgf

BACKENDS = {backend.name: backend for backend in (tosa.BACKEND, ethos_u.BACKEND, vgf.BACKEND)}
