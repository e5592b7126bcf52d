"""Data types go by numpy's names, which are quick to compare and to print into cache keys."""

F16, F32, F64 = "float16", "float32", "float64"
I8, U8, I16, U16, I32, I64, BOOL = "int8", "uint8", "int16", "uint16", "int32", "int64", "bool"
