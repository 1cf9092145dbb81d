"""Playing a policy's episodes, and summing them up."""
