"""The rules that hold on every cloud. Private: import public names from `cloudsync`."""
