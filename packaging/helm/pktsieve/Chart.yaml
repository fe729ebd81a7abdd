apiVersion: v2
name: pktsieve
description: A packet filter on each node, and hunts through capture archives
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.26.0-0"
