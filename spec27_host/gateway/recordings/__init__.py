"""Match requests with recorded ones, and read and write recordings without their secrets."""
