apiVersion: v2
name: batchyard
description: Gang scheduling and fair queues for shared Kubernetes GPU clusters
type: application
version: 0.2.0
appVersion: "0.2.0"
