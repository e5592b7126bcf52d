"""What the compiler and the runtime both speak: errors, tensors, sizes, options, limits and files."""
