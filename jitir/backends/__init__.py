"""The emitter for the C family, and the back ends that compile and run its output."""
