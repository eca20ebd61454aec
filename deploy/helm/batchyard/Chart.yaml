apiVersion: v2
name: batchyard
description: Gang scheduling and fair queues for shared Kubernetes GPU clusters
type: application
version: 0.1.0
appVersion: "0.1.0"
