"""The commands that the control plane gives a worker. Events go back by router/event_queue."""
