"""Hosts delegates and custom operators that were compiled against TFLite's C plugin interface."""

from delegant.native.abi import c_include_dir
from delegant.native.delegate import LibraryDelegate
from delegant.native.operators import load_ops
from delegant.native.registerers import find_registerer, resolver_address

__all__ = ["LibraryDelegate", "c_include_dir", "find_registerer", "load_ops", "resolver_address"]
