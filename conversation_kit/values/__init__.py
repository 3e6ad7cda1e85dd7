"""Plain types that hooks and tools take and return. They depend on nothing else of the kit."""
