from django.urls import include, path

from batchyard_frontend.reports import nodes, usage

_nodes = [
    path("", nodes.node_map, name="map"),
    path("<str:name>/", nodes.node, name="node"),
    path("<str:name>/clear/", nodes.clear, name="clear"),
]

urlpatterns = [
    path("nodes/", include((_nodes, "nodes"))),
    path("usage/", include(([path("", usage.usage_page, name="report")], "usage"))),
]
