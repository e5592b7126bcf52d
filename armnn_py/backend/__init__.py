"""The interface between the core and a backend. `armnn_py` exports its public names."""
