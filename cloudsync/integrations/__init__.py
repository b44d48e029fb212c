"""A progress display, a timeline, OpenTelemetry and Temporal. Import each from its own module."""
