"""From a model's outputs to classes and boxes, and sound and video for its inputs. It needs numpy alone."""
