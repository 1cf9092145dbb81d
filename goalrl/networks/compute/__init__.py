"""Where and how networks are computed: back ends, compiling and Adam."""
