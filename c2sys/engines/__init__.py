"""The ways of counting calls. Each is a package here that declares its `CAPABILITIES`."""
