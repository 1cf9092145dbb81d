"""What a user may change in a Keras layer."""

import keras

from goalrl.networks.compute import watching


class Watch(watching.Watch):
    def note(self, part: object) -> None:
        if isinstance(part, keras.Variable):
            self.note_entries(vars(part), ["_value", "_trainable"])
        elif isinstance(part, keras.Layer):
            home = vars(part)
            held = [key for key, value in home.items() if isinstance(value, keras.Layer | keras.Variable)]
            self.note_entries(home, ["call", "compute", *held, *getattr(part, "option_names", ())])
            for child in (
                *part._flatten_layers(include_self=False, recursive=False),
                *map(home.get, held),
                *part.weights,
            ):
                self.add(child)
