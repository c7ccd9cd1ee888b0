"""`make gpu-report`: tests and times Jarilo on a GPU. docs/devices.md says how to use it."""
