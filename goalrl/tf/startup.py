"""Importing TensorFlow without its start-up noise."""

import os
import sys
import tempfile

from goalrl.errors import UsageError, require


def import_quietly() -> None:
    """Setting TF_CPP_MIN_LOG_LEVEL yourself brings the messages back."""
    if "keras" not in sys.modules:
        os.environ.setdefault("KERAS_BACKEND", "tensorflow")  # This overrides the user's keras.json.
    # Otherwise even a policy on the CPU would claim all the memory of every GPU.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if "tensorflow" not in sys.modules and "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        # Some messages are written from C++ before that level is read.
        terminal = os.dup(2)
        with tempfile.TemporaryFile() as sink:
            os.dup2(sink.fileno(), 2)
            try:
                require("tensorflow", "tf")
            finally:
                os.dup2(terminal, 2)
                os.close(terminal)
    require("tensorflow", "tf")
    if (chosen := require("keras", "tf").backend.backend()) != "tensorflow":
        raise UsageError(f"Keras is set to run on {chosen}. Set KERAS_BACKEND=tensorflow to use goalrl.tf.")
