"""What deleting sets off, and what is tidied later."""
