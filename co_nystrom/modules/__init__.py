"""The `co.` modules: parameters, state, and the choice between the torch form and the kernel."""
