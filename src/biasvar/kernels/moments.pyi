# The extension exports C functions only; see moments.pxd.
