"""The one hash of a warm start. `hashlib` gives the same, but first loads OpenSSL, for 3 ms and 3 MiB."""

from _blake2 import blake2b

__all__ = ["blake2b"]
