"""What `kubectl get -o json` says of pods and their events, as evidence."""
