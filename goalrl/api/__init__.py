"""The one-call layer: wiring on top of the loop."""
