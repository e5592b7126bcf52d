"""`load` and `Model`, which join the runtime to the compiler."""
