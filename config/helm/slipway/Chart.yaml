apiVersion: v2
name: slipway
description: A launcher for Zuul's Nodepool protocol
type: application
version: 0.1.0
appVersion: 0.1.0
