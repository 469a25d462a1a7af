"""The Python interface for programs that embed Spec27: `Host`, `BlockingHost` and `evaluate`."""
