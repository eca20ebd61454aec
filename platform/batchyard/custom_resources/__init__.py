"""What the database keeps about custom resources. `controller.objects` serves them."""
