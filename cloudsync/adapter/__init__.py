"""All that a cloud may import of cloudsync. Private: it may change in any release.

A name is added here when a cloud needs it, so this package is also the list of what the packages
below it cannot change without touching a cloud.
"""
