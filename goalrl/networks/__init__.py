"""All of a network but its layers: inputs, actions, architecture, acting, space checks and storage."""
