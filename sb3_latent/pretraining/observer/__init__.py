"""The linear observer of a history of readings and actions."""
