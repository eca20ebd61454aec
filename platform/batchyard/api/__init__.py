"""The REST API: routes, views and serializers."""
