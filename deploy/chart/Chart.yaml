apiVersion: v2
name: brig
description: Self-hosted sandboxes for AI agents, on a cluster with PostgreSQL and S3
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
