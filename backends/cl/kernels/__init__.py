"""The OpenCL C sources. `call.py` puts a kernel's defines before them; `common.cl` says which."""
