"""Makes the cluster hold the devices that the scheduler has chosen, and gives them back."""
