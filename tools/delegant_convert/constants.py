"""The types that a converter's settings take. TensorFlow's dtypes serve as well."""

import numpy as np

FLOAT = np.float32
FLOAT16 = np.float16
INT8 = np.int8
INT16 = np.int16
INT32 = np.int32
INT64 = np.int64
QUANTIZED_UINT8 = np.uint8
