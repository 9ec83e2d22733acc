"""Result types, errors, and the checks and conventions that every layer shares."""
